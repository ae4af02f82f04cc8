use testkit::btf::BtfBuilder;

use super::*;

fn kernel(endian: Endian) -> BtfBuilder {
    let mut kernel = BtfBuilder::new(endian);
    let int = kernel.integer("int", 4, true);
    kernel.structure("pair", 8, &[("whole", int, 0, 0), ("bits", int, 33, 3)]);
    kernel.function("core", 0, &[]);
    kernel
}

#[test]
fn a_module_goes_on_where_the_kernel_ends() {
    for endian in [Endian::Little, Endian::Big] {
        let kernel = kernel(endian);
        let mut module = kernel.split();
        let pointer = module.pointer(2);
        let function = module.function("own", 1, &[("pair", pointer)]);
        let base = Arc::new(Btf::parse(kernel.bytes().into(), None).unwrap());
        let btf = Btf::parse(module.bytes().into(), Some(base)).unwrap();

        assert_eq!(
            btf.functions(b"own").collect::<Vec<_>>(),
            [TypeId(function)]
        );
        assert_eq!(btf.functions(b"core").count(), 0);
        let prototype = Kind::Prototype {
            returns: TypeId(1),
            parameters: vec![(b"pair", TypeId(pointer))],
        };
        assert_eq!(btf.get(TypeId(function - 1)).unwrap().1, prototype);
        let (b"pair", Kind::Record { members, .. }) = btf.get(TypeId(2)).unwrap() else {
            panic!("not the structure")
        };
        assert_eq!(
            members[1],
            Member {
                name: b"bits",
                of: TypeId(1),
                bit_offset: 33,
                bit_size: 3
            }
        );
        assert_eq!(btf.get(TypeId(0)).unwrap().1, Kind::Void);
        assert!(btf.get(TypeId(function + 1)).is_err());
    }
}

#[test]
fn damage_is_an_error_or_harmless() {
    let whole = kernel(Endian::Little).bytes();
    for at in 0..whole.len() {
        assert!(Btf::parse(whole[..at].to_vec().into(), None).is_err());
        let mut damaged = whole.clone();
        damaged[at] = 0xff;
        if let Ok(btf) = Btf::parse(damaged.into(), None) {
            assert!((0..9).filter(|id| btf.get(TypeId(*id)).is_ok()).count() > 0);
        }
    }
}
