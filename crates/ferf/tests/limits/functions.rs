//! Symbols with names and sizes that no compiler makes.

use super::{GIB, SMALL, capped, program, says, with_program};

#[test]
fn names_that_nest_or_swell_stay_mangled() {
    let deep = format!("_Z1fI{}iEvv", "P".repeat(50_000));
    // Each template takes the one before it twice.
    let digit = |index| char::from_digit(index, 36).unwrap().to_ascii_uppercase();
    let doubling: String = (1..35)
        .map(|index| format!("S0_IS{0}_S{0}_E", digit(index)))
        .collect();
    for name in [
        deep,
        format!("_Z1fI1pIiiE{doubling}Evv"),
        format!("_R{}C1a{}", "Nv".repeat(9_000), "1b".repeat(9_000)),
    ] {
        let ran = capped(
            &with_program(program(name.as_bytes(), 16)),
            SMALL,
            "script -G -F ip,sym --symfs .",
        );
        assert_eq!(
            ran.stdout.split_whitespace().nth(1),
            Some(&name[..]),
            "{}",
            ran.stderr
        );
    }
}

#[test]
fn a_function_that_claims_gigabytes_is_not_annotated() {
    says(
        &with_program(program(b"f", 3 * GIB)),
        SMALL,
        "annotate --stdio --symfs . f",
        1,
        "more than 4 MiB of code",
    );
}
