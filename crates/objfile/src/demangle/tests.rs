use proptest::prelude::*;

use super::*;

#[track_caller]
fn check(mangled: &str, plain: &str) {
    assert_eq!(str::from_utf8(&demangle(mangled.as_bytes())), Ok(plain));
}

#[track_caller]
fn check_parameters(mangled: &str, full: &str) {
    assert_eq!(
        str::from_utf8(&demangle_with_parameters(mangled.as_bytes())),
        Ok(full)
    );
}

#[test]
fn other_names_stay_as_they_are() {
    for name in [
        "a",
        "_Zx",
        "_Z",
        "_ZN1a",
        "_Z1fIT_Ev",
        "_Reset",
        "caml_alloc",
        "camlFoo",
    ] {
        check(name, name);
    }
}

#[test]
fn rust() {
    check("_RNvNtCs1234_6engine5wheel4turn", "engine::wheel::turn");
    check("_ZN4core3fmt5write17h0123456789abcdefE", "core::fmt::write");
    check(
        "_ZN9$LT$T$GT$4drop17h0123456789abcdefE.llvm.123",
        "<T>::drop",
    );
}

#[test]
fn ocaml() {
    check("camlWork__spin_81", "Work.spin_81");
    check("camlStdlib__List__map_482", "Stdlib.List.map_482");
    check("camlStdlib__List.map_482", "Stdlib.List.map_482");
    check("camlStdlib__$5e_139", "Stdlib.^_139");
}

#[test]
fn cpp_as_perf_prints_it() {
    check("_ZN6engine5Wheel4spinEm.isra.0", "engine::Wheel::spin");
    check("_Znwm@plt", "operator new@plt");
    check(
        "_ZN12_GLOBAL__N_16ParserD2Ev",
        "(anonymous namespace)::Parser::~Parser",
    );
    check("_ZNSo3putEc", "std::ostream::put");
    check("_ZNK1WcvT_IiEEv", "W::operator int<int>");
    check("_ZThn8_N1A1fEi", "non-virtual thunk to A::f(int)");
    check("_Z1fILm3ELb1ELin2EEvv", "f<3ul, true, -2>");
    check(
        "_ZSt4swapIiENSt9enable_ifIXsrSt6__and_IJT_EE5valueEvE4typeERS2_S6_",
        "std::swap<int>",
    );
    check("_ZW4math3addii", "add@math");
}

#[test]
fn coroutines_of_gcc_have_a_dot_inside_their_names() {
    let body = "_Z7producePZ7produceiE17_Z7producei.Frame.actor";
    check(body, "produce");
    check_parameters(body, "produce(produce(int)::_Z7producei.Frame*)");
}

#[test]
fn lambdas_with_template_parameters() {
    check(
        "_ZZ4mainENKUlOT_E0_clIRiEEDaS0_",
        "main::{lambda(auto:1&&)#2}::operator()<int&>",
    );
    check(
        "_ZZ4mainENKUlTyT_E_clIiEEDaS_",
        "main::{lambda<typename $T0>($T0)#1}::operator()<int>",
    );
    check(
        "_ZZ1fvENKUlTyTniRAT0__T_E_clIcLi3EEEDaS1_",
        "f()::{lambda<typename $T0, int $N1>($T0 (&) [$N1])#1}::operator()<char, 3>",
    );
    check(
        "_ZZ1fvENKUlTpTyDpT_E_clIJidEEEDaS0_",
        "f()::{lambda<typename... $T0>(($T0)...)#1}::operator()<int, double>",
    );
}

#[test]
fn declarators_nest_as_in_c() {
    check_parameters("_Z1fPFPFilEcE", "f(int (*(*)(char))(long))");
    check_parameters("_Z1fRA2_A3_Kc", "f(char const (&) [2][3])");
    check_parameters("_Z1fM1AKFivEMS_i", "f(int (A::*)() const, int A::*)");
    check_parameters("_Z1fIJRicEEvDpOT_", "f<int&, char>(int&, char&&)");
}

#[test]
fn the_constraints_that_clang_mangles_are_passed_over() {
    check_parameters("_Z1fITk5SmalliEvT_", "f<int>(int)");
    check_parameters("_Z1fIiQ5SmallIT_EEvS0_", "f<int>(int)");
    check_parameters("_Z1fIiEvT_QrqXcvS0__EE", "f<int>(int)");
}

/// `c++filt` gives the constructor the parameter of `run`, which is `int&`.
#[test]
fn a_reference_to_a_template_parameter_means_that_of_its_own_function() {
    check_parameters(
        "_ZN1AC1IZ3runIiEvOT_EUlvE_EERS2_",
        "A::A<run<int>(int&&)::{lambda()#1}>(run<int>(int&&)::{lambda()#1}&)",
    );
}

#[test]
fn names_past_the_limits_stay_mangled() {
    let nested = [
        "P", "J", "1aI", "Xng", "Z1a", "Tp", "NDC", "NUlTt", "XL_ZTh0_", "NCI1",
    ];
    for part in nested {
        let name = format!("_Z1fI{}iEvv", part.repeat(20_000));
        check(&name, &name);
    }
    // Each type holds the one before it twice. The search for a pack in the last makes no text.
    let mut pattern = "1aI1pIiiE".to_owned();
    for index in 2..35 {
        let digit = char::from_digit(index, 36).unwrap().to_ascii_uppercase();
        pattern += &format!("S1_IS{digit}_S{digit}_E");
    }
    let name = format!("_Z1fIDp{pattern}EEvv");
    check(&name, &name);
}

proptest! {
    #![proptest_config(testkit::seeded(2000))]

    #[test]
    fn a_name_with_parameters_starts_with_the_plain_one(
        name in "_Z(N|Z|1a|I|J|E|E|T_|S_|S0_|Dp|P|K|R|F|v|i|cv|Ul|_|X|sr|L|3|A|M|C1|Ty|DT|é){1,24}",
    ) {
        let plain = demangle(name.as_bytes());
        let full = demangle_with_parameters(name.as_bytes());
        if *full != *name.as_bytes() && *plain != *name.as_bytes() {
            prop_assert!(full.starts_with(&plain));
        }
    }
}
