//! The names and kinds of each system call's arguments. A recording has only their values.

use std::sync::LazyLock;

use base::Arch;
use hashbrown::HashMap;

use super::constants::{self, Constants};

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Int,
    Unsigned,
    Long,
    Size,
    Hex,
    /// Permissions.
    Mode,
    Descriptor,
    Path,
    /// Named values and flags, some of which depend on the architecture.
    Named(fn(Arch) -> Constants),
}

impl Kind {
    fn parse(word: &str) -> Option<Kind> {
        Some(match word {
            "int" => Kind::Int,
            "uint" => Kind::Unsigned,
            "long" => Kind::Long,
            "size" => Kind::Size,
            "hex" => Kind::Hex,
            "mode" => Kind::Mode,
            "fd" => Kind::Descriptor,
            "path" => Kind::Path,
            _ => Kind::Named(constants::named(word)?),
        })
    }
}

pub(super) struct Parameter {
    pub name: &'static str,
    pub kind: Kind,
}

/// What one call takes, on the architectures that its line names.
struct Variant {
    /// Empty for all.
    only_on: &'static str,
    parameters: Vec<Parameter>,
}

static TABLE: LazyLock<HashMap<&str, Vec<Variant>>> = LazyLock::new(|| {
    let mut table: HashMap<&str, Vec<Variant>> = HashMap::new();
    for line in include_str!("signatures.txt").lines() {
        if line.starts_with('#') {
            continue;
        }
        let mut words = line.split(' ');
        let first = words.next().unwrap_or_default();
        let (call, only_on) = first.split_once('@').unwrap_or((first, ""));
        let parameters = words.map(|word| parse_parameter(word).expect("a test reads the table"));
        table.entry(call).or_default().push(Variant {
            only_on,
            parameters: parameters.collect(),
        });
    }
    table
});

fn parse_parameter(word: &'static str) -> Option<Parameter> {
    let (name, kind) = word.split_once(':')?;
    let kind = Kind::parse(kind)?;
    Some(Parameter { name, kind })
}

pub(super) fn parameters(call: &str, arch: Arch) -> Option<&'static [Parameter]> {
    let traits = arch.traits();
    // The line for all architectures is sorted before the others.
    let variant = TABLE
        .get(call)?
        .iter()
        .rfind(|variant| match variant.only_on {
            "" => true,
            "32" => traits.word_size == 4,
            name => name == traits.name,
        })?;
    Some(&variant.parameters)
}

/// Whether the call's text gains from knowing paths: it takes one, or a descriptor.
pub fn shows_paths(call: &str, arch: Arch) -> bool {
    let mut parameters = parameters(call, arch).unwrap_or_default().iter();
    parameters.any(|parameter| matches!(parameter.kind, Kind::Path | Kind::Descriptor))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(call: &str, arch: Arch) -> Vec<&'static str> {
        let parameters = parameters(call, arch).unwrap();
        parameters.iter().map(|it| it.name).collect()
    }

    #[test]
    fn an_architectures_own_line_comes_first() {
        assert_eq!(names("clone", Arch::X86_64)[3], "child_tidptr");
        assert_eq!(names("clone", Arch::Arm64)[3], "tls");
        assert_eq!(names("pread64", Arch::Arm), ["fd", "buf", "count"]);
        assert_eq!(names("pread64", Arch::S390x), ["fd", "buf", "count", "pos"]);
        assert!(TABLE.values().flatten().all(|it| it.parameters.len() <= 6));
    }
}
