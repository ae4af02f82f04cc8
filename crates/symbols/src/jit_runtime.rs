//! The runtimes that generate code, and what makes each of them give names and callers.

use crate::map::{base_name, without_deleted_mark};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JitRuntime {
    DotNet,
    HotSpot,
    Node,
    Ruby,
}

impl JitRuntime {
    /// The runtime that a program or a library of this name holds.
    pub(crate) fn in_file(path: &[u8]) -> Option<JitRuntime> {
        let name = base_name(without_deleted_mark(path));
        let name = name.strip_prefix(b"lib").unwrap_or(name);
        // A version may follow, as in `libruby-3.1.so.3.1` and `ruby3.1`.
        let letters = name.iter().take_while(|byte| byte.is_ascii_lowercase());
        let (stem, rest) = name.split_at(letters.count());
        let rest = rest.strip_prefix(b"-").unwrap_or(rest);
        if !matches!(rest, [] | [b'.' | b'0'..=b'9', ..]) {
            return None;
        }
        match stem {
            b"coreclr" => Some(JitRuntime::DotNet),
            b"jvm" => Some(JitRuntime::HotSpot),
            b"node" | b"nodejs" => Some(JitRuntime::Node),
            b"ruby" => Some(JitRuntime::Ruby),
            _ => None,
        }
    }

    /// All that it takes to get named functions in whole stacks.
    pub fn recipe(self) -> &'static str {
        match self {
            JitRuntime::DotNet => "run .NET with DOTNET_PerfMapEnabled=1 in its environment",
            JitRuntime::HotSpot => {
                "record with --call-graph auto, or run java with -XX:+UnlockDiagnosticVMOptions \
                 -XX:+DumpPerfMapAtExit -XX:+PreserveFramePointer"
            }
            JitRuntime::Node => "run node with --perf-basic-prof --interpreted-frames-native-stack",
            JitRuntime::Ruby => "run ruby with --yjit --yjit-perf, which needs Ruby 3.3 or later",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::JitRuntime::{self, *};

    #[test]
    fn a_runtime_is_known_by_its_program_or_its_library() {
        for (path, runtime) in [
            ("/usr/bin/node (deleted)", Some(Node)),
            ("/usr/lib/libnode.so.108", Some(Node)),
            ("/usr/lib/libruby-3.1.so.3.1.2", Some(Ruby)),
            ("/usr/bin/ruby3.1", Some(Ruby)),
            ("/opt/dotnet/libcoreclr.so", Some(DotNet)),
            ("/opt/jdk/lib/server/libjvm.so", Some(HotSpot)),
            ("/usr/bin/node_exporter", None),
            ("/usr/bin/node-agent", None),
            ("/opt/node/libcoreclrtraceptprovider.so", None),
        ] {
            assert_eq!(JitRuntime::in_file(path.as_bytes()), runtime, "{path}");
        }
    }
}
