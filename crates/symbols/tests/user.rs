//! Finding the names and lines of real binaries, built by the C compiler and rearranged by its objcopy.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use base::{BuildId, LinkAddress, MachineId, RuntimeAddress};
use objfile::dwarf::DebugInfo;
use objfile::elf::Elf;
use objfile::unwind::UnwindTables;
use symbols::debuginfod::{Debuginfod, Download};
use symbols::{
    Captured, CapturedFile, LocalHost, MapInfo, Need, Object, ObjectUsage, Options, Position,
    Recorded, Refusal, Symbolizer,
};
use testkit::FakeHost;

const SOURCE: &str = "#include <unistd.h>
volatile int sink;
static inline __attribute__((always_inline)) void inner(void) { sink = 7; }
static inline __attribute__((always_inline)) void outer(void) { inner(); }
static __attribute__((noinline)) void hidden(void) { outer(); }
int main(void) { hidden(); return getpid() == 1; }
";
const FRAMES: [&str; 3] = ["inner p.c:3", "outer p.c:4", "hidden p.c:5"];

/// A folder with the program `p`, and what a recording of it would hold.
struct Built {
    folder: tempfile::TempDir,
    elf: Elf,
    inode: u64,
}

impl Built {
    fn new(flags: &str) -> Built {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("p.c"), SOURCE).unwrap();
        let compile = format!("cc -Wall -Wextra -Werror -O2 -g -Wl,--build-id {flags} p.c -o p");
        assert!(
            Command::new("sh")
                .args(["-c", &compile])
                .current_dir(&folder)
                .status()
                .unwrap()
                .success()
        );
        let program = folder.path().join("p");
        let elf = Elf::parse(fs::read(&program).unwrap().into()).unwrap();
        Built {
            elf,
            inode: program.metadata().unwrap().ino(),
            folder,
        }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn sh(&self, script: &str) {
        assert!(
            Command::new("sh")
                .args(["-ec", script])
                .current_dir(&self.folder)
                .status()
                .unwrap()
                .success()
        );
    }

    fn split(&self) {
        self.sh("objcopy --only-keep-debug p p.debug; objcopy --strip-all --add-gnu-debuglink=p.debug p");
    }

    fn open(&self, options: Options, recorded: Recorded) -> (Symbolizer, Arc<Object>) {
        let code = self
            .elf
            .segments
            .iter()
            .find(|segment| segment.is_code())
            .unwrap();
        let offset = code.offset & !0xfff;
        let symbolizer = Symbolizer::new(Arc::new(LocalHost), options, recorded).unwrap();
        let placed = symbolizer.user_map(&MapInfo {
            len: (code.offset + code.file_size).next_multiple_of(0x1000) - offset,
            offset,
            build_id: self.elf.build_id(),
            inode: Some((0, 0, self.inode, 0)),
            ..map(self.path("p").as_os_str().as_bytes())
        });
        (symbolizer, placed.object)
    }

    fn object(&self) -> Arc<Object> {
        self.open(Options::default(), Recorded::default()).1
    }

    /// The instructions of `hidden`.
    fn hidden(&self) -> impl DoubleEndedIterator<Item = Position> + use<> {
        let table = self.elf.symbol_table().unwrap();
        let symbol = table.named(b"hidden").unwrap();
        let start = self.elf.offset_of(LinkAddress(symbol.start)).unwrap().0;
        (start..start + symbol.size).map(Position)
    }

    fn name(&self, object: &Object) -> Option<String> {
        object
            .function_at(self.hidden().next()?, 0)
            .map(|function| String::from_utf8_lossy(function.name).into())
    }

    fn frames(&self, object: &Object) -> Vec<String> {
        describe(self.hidden().map(|position| object.source_frames(position)))
    }

    fn check_whole(&self, object: &Object) {
        assert_eq!(
            self.name(object).as_deref(),
            Some("hidden"),
            "{:#?}",
            object.trail()
        );
        let calls = describe(self.hidden().map(|position| object.inlined_calls(position)));
        assert_eq!(
            calls,
            ["inner :0", "outer :0", "hidden :0"],
            "{:#?}",
            object.trail()
        );
        assert_eq!(self.frames(object), FRAMES, "{:#?}", object.trail());
        assert_eq!(object.side_notes(), []);
    }
}

fn map(path: &[u8]) -> MapInfo<'_> {
    let (machine, start) = (MachineId::HOST, RuntimeAddress(0x7000_0000));
    // No process has this pid.
    MapInfo {
        machine,
        pid: i32::MAX,
        start,
        len: 0x1000,
        offset: 0,
        path,
        build_id: None,
        inode: None,
        executable: true,
        time: 0,
    }
}

/// The deepest of some lists of frames.
fn describe(lists: impl DoubleEndedIterator<Item = Vec<symbols::SourceFrame>>) -> Vec<String> {
    let frame = |frame: symbols::SourceFrame| {
        let file = frame.file.unwrap_or_default().to_string();
        format!(
            "{} {}:{}",
            frame.function.unwrap_or_default(),
            file.rsplit('/').next().unwrap(),
            frame.line.unwrap_or(0)
        )
    };
    lists
        .rev()
        .max_by_key(Vec::len)
        .unwrap()
        .into_iter()
        .map(frame)
        .collect()
}

fn notes(object: &Object) -> String {
    object
        .side_notes()
        .iter()
        .map(|note| format!("{note}\n"))
        .collect()
}

#[test]
fn every_form_of_dwarf_gives_the_same_frames() {
    for flags in [
        "-gdwarf-3",
        "-gdwarf-4 -no-pie",
        "-gdwarf-5 -gz",
        "-gdwarf-4 -gsplit-dwarf",
        "-gdwarf-5 -gsplit-dwarf",
    ] {
        let built = Built::new(flags);
        built.check_whole(&built.object());
    }
}

#[test]
fn units_are_found_without_their_list_of_ranges() {
    let built = Built::new("");
    built.sh("objcopy --remove-section=.debug_aranges p");
    built.check_whole(&built.object());
}

#[test]
fn a_relocatable_file_is_linked_at_the_given_addresses() {
    let built = Built::new("-c -ffunction-sections");
    let addresses: Vec<u64> = (0..built.elf.sections.len() as u64)
        .map(|index| 0x1000 * index)
        .collect();
    let section = built.elf.section(".text.hidden").unwrap();
    let start = addresses[section.index];
    let info = DebugInfo::relocated(built.elf.clone(), addresses).unwrap();
    assert_eq!(
        describe((start..start + section.size).map(|address| info.frames(LinkAddress(address)))),
        FRAMES
    );
}

#[test]
fn a_missing_split_file_costs_inlined_frames_and_is_named() {
    let built = Built::new("-gsplit-dwarf");
    built.sh("rm *.dwo");
    let object = built.object();
    assert_eq!(built.frames(&object).len(), 1);
    assert!(
        notes(&object).contains(".dwo is missing"),
        "{}",
        notes(&object)
    );
}

#[test]
fn a_debug_link_is_followed_only_with_its_crc() {
    let built = Built::new("-Wl,--build-id=none");
    built.split();
    let built = Built {
        inode: built.path("p").metadata().unwrap().ino(),
        ..built
    };
    built.sh("mkdir .debug; mv p.debug .debug");
    built.check_whole(&built.object());
    built.sh("echo >> .debug/p.debug");
    let object = built.object();
    assert_eq!(built.name(&object), None);
    assert!(
        notes(&object).contains("does not match the debug link's"),
        "{}",
        notes(&object)
    );
}

#[test]
fn the_build_id_folder_serves_even_without_the_binary() {
    let built = Built::new("");
    built.split();
    let id = built.elf.build_id().unwrap().to_string();
    let folder = format!("root/usr/lib/debug/.build-id/{}", &id[..2]);
    built.sh(&format!(
        "mkdir -p {folder}; objcopy --compress-debug-sections p.debug {folder}/{}.debug",
        &id[2..]
    ));
    let options = Options {
        symfs: Some(built.path("root")),
        ..Options::default()
    };
    built.check_whole(&built.open(options, Recorded::default()).1);
}

#[test]
fn a_stripped_binary_keeps_its_stubs_and_the_extent_of_its_functions() {
    let built = Built::new("-fasynchronous-unwind-tables");
    built.sh("objcopy --strip-all p");
    let (object, hidden) = (built.object(), Vec::from_iter(built.hidden()));
    assert_eq!(built.name(&object), None);
    assert_eq!(
        object
            .unnamed_function_at(hidden[hidden.len() - 1])
            .unwrap()
            .start,
        hidden[0]
    );
    assert!(
        object
            .functions()
            .iter()
            .any(|function| function.name == b"getpid@plt")
    );
    assert!(object.trail().remedy.unwrap().contains("stripped"));
    assert_eq!(object.code(hidden[0]..hidden[2], 0).unwrap().bytes.len(), 2);
}

#[test]
fn a_binary_without_a_build_id_is_refused_once_it_changed() {
    let built = Built::new("-Wl,--build-id=none");
    let refusal = |recorded| {
        let object = built.open(Options::default(), recorded).1;
        let name = built.name(&object);
        let refusal = object
            .trail()
            .main_refusal(Need::Names)
            .filter(|_| name.is_none())
            .map(|(_, it)| it.reason.clone());
        refusal.unwrap_or_default()
    };
    let written = |seconds| Recorded {
        written: Some(SystemTime::UNIX_EPOCH + Duration::from_secs(seconds)),
        ..Recorded::default()
    };
    assert_eq!(refusal(written(u32::MAX.into())), "");
    assert!(refusal(written(1)).ends_with("it changed after recording"));
    built.sh("cp p copy; mv copy p");
    assert!(refusal(written(u32::MAX.into())).ends_with("its inode changed"));
}

#[test]
fn a_binary_without_a_build_id_that_was_touched_gets_a_note() {
    let built = Built::new("-Wl,--build-id=none");
    built.sh("touch -d @1000 p");
    let notes = |seconds| {
        let recorded = Recorded {
            written: Some(SystemTime::UNIX_EPOCH + Duration::from_secs(seconds)),
            ..Recorded::default()
        };
        let object = built.open(Options::default(), recorded).1;
        assert_eq!(built.name(&object).as_deref(), Some("hidden"));
        object.side_notes()
    };
    assert_eq!(notes(u32::MAX.into()), []);
    assert!(
        notes(2000)[0]
            .message
            .contains("touched after the recording")
    );
}

/// The advice for a stripped program at `path`, on a machine with a few packages.
fn advice_for_stripped(built: &Built, path: &str) -> String {
    let host = FakeHost::empty();
    for (package, files) in [
        ("libc6:amd64", "/.\n/lib/libc.so.6\n"),
        ("other", "/.\n/usr/share/bin/tool\n/usr/bin/tool2\n"),
        ("useful-tools", "/.\n/usr/bin/tool\n"),
    ] {
        host.write(format!("/var/lib/dpkg/info/{package}.list"), files);
    }
    built.sh("strip p");
    host.write(path, fs::read(built.path("p")).unwrap());

    let symbolizer =
        Symbolizer::new(Arc::new(host), Options::default(), Recorded::default()).unwrap();
    let start = built.hidden().next().unwrap();
    let object = symbolizer
        .user_map(&MapInfo {
            offset: start.0 & !0xfff,
            ..map(path.as_bytes())
        })
        .object;
    assert_eq!(built.name(&object), None);
    let usage = ObjectUsage {
        object: Some(object),
        samples: 1,
        unnamed: 1,
    };
    symbolizer
        .diagnostics(&[usage], false)
        .remove(0)
        .remedy
        .unwrap()
}

#[test]
fn the_advice_for_a_stripped_binary_names_its_package() {
    let built = Built::new("");
    for (path, package) in [
        ("/usr/bin/tool", "useful-tools-dbgsym"),
        ("/usr/lib/libc.so.6", "libc6-dbg"),
        ("/usr/local/bin/tool", "its debug package"),
    ] {
        let advice = advice_for_stripped(&built, path);
        assert!(advice.contains(&format!("install {package},")), "{advice}");
    }

    let json = br#"{"type":"rpm","name":"xz","version":"5.4.6-3.fc40"}"#;
    let header = [4, json.len() as u32 + 1, 0xcafe_1a7e].map(u32::to_ne_bytes);
    let note = [header.as_flattened(), b"FDO\0", json, b"\0"].concat();
    fs::write(built.path("note"), note).unwrap();
    built.sh("objcopy --add-section .note.package=note p");
    let advice = advice_for_stripped(&built, "/usr/bin/xz");
    assert!(advice.contains("debuginfo of xz-5.4.6-3.fc40"), "{advice}");
}

#[test]
fn a_captured_file_stands_in_for_a_deleted_one() {
    let built = Built::new("");
    built.sh("mv p held");
    assert_eq!(built.name(&built.object()), None);
    let (path, build_id) = (
        built.path("p").as_os_str().as_bytes().into(),
        built.elf.build_id(),
    );
    let captured = vec![CapturedFile {
        path,
        build_id,
        inode: None,
        content: Captured::Open(built.path("held")),
        during: CapturedFile::ALWAYS,
        growth: Vec::new(),
    }];
    built.check_whole(
        &built
            .open(
                Options {
                    captured,
                    ..Options::default()
                },
                Recorded::default(),
            )
            .1,
    );
}

/// A server is the path of the one file that it answers every request with.
#[derive(Debug)]
struct FileServers;

impl Download for FileServers {
    fn download(&self, server: &str, _: &str, file: &mut File) -> Result<(), Refusal> {
        Ok(file.write_all(&fs::read(server)?)?)
    }
}

#[test]
fn a_download_is_kept_only_if_it_is_the_right_file() {
    let (built, other) = (Built::new(""), Built::new("-O1"));
    built.split();
    built.sh("mv p.debug right; head -c 1000 right > cut");
    let from = |servers: &[PathBuf]| {
        let servers = servers
            .iter()
            .map(|path| path.display().to_string())
            .collect();
        let debuginfod = Some(Debuginfod {
            servers,
            cache: built.path("cache"),
            client: Arc::new(FileServers),
        });
        built
            .open(
                Options {
                    debuginfod,
                    ..Options::default()
                },
                Recorded::default(),
            )
            .1
    };
    let wrong = from(&[other.path("p"), built.path("cut"), built.path("p.c")]);
    assert_eq!(built.name(&wrong), None);
    assert_eq!(wrong.side_notes().len(), 3, "{}", notes(&wrong));
    assert_eq!(built.path("cache").read_dir().unwrap().count(), 0);
    built.check_whole(&from(&[built.path("absent"), built.path("right")]));
    built.check_whole(&from(&[]));
}

#[test]
fn this_kernels_vdso_serves_only_its_own_build_id() {
    let own = Elf::parse(symbols::user::own_vdso(&LocalHost).unwrap()).unwrap();
    let names = |build_id| {
        let symbolizer =
            Symbolizer::new(Arc::new(LocalHost), Options::default(), Recorded::default()).unwrap();
        symbolizer
            .user_map(&MapInfo {
                build_id,
                ..map(b"[vdso]")
            })
            .object
            .functions()
            .len()
    };
    assert_eq!(names(BuildId::new(b"another kernel")), 0);
    assert_eq!(names(None), 0);
    assert_eq!(names(own.build_id()) > 0, own.build_id().is_some());
}

#[test]
fn a_perf_map_without_times_says_that_addresses_were_reused() {
    let root = tempfile::tempdir().unwrap();
    fs::create_dir(root.path().join("tmp")).unwrap();
    let lines = "70000000 20 first\n70000020 20 alone\n70000000 10 second\n";
    fs::write(
        root.path().join(format!("tmp/perf-{}.map", i32::MAX)),
        lines,
    )
    .unwrap();
    let options = Options {
        symfs: Some(root.path().into()),
        ..Options::default()
    };
    let object = Symbolizer::new(Arc::new(LocalHost), options, Recorded::default())
        .unwrap()
        .user_map(&map(b"//anon"))
        .object;
    let name = |address| object.function_at(Position(address), 0).unwrap().name;
    assert_eq!(
        (name(0x7000_0024), notes(&object).as_str()),
        (&b"alone"[..], "")
    );
    assert_eq!(name(0x7000_0004), b"second");
    assert!(notes(&object).contains("reused addresses"));
}

#[test]
fn a_perf_map_may_be_written_anew_while_sampling_goes_on() {
    let (host, path) = (
        Arc::new(testkit::FakeHost::empty()),
        format!("/tmp/perf-{}.map", i32::MAX),
    );
    host.write(&path, "70000000 20 first\n");
    let symbolizer = Symbolizer::new(
        host.clone(),
        Options::default(),
        Recorded {
            live: true,
            ..Recorded::default()
        },
    );
    let object = symbolizer.unwrap().user_map(&map(b"//anon")).object;
    let name = object.function_at(Position(0x7000_0004), 0).unwrap().name;
    host.write(&path, "80000000 20 other\n");
    assert_eq!(name, b"first");
}

#[test]
fn damaged_tables_cause_no_panic() {
    let built = Built::new("-gdwarf-5");
    let (whole, mut seed, mut noticed) = (built.elf.bytes().to_vec(), 1u64, 0);
    let is_table = |section: &&objfile::elf::Section| {
        [&b".debug"[..], b".eh_frame", b".plt", b".rela"]
            .iter()
            .any(|it| section.name.starts_with(it))
    };
    let tables: Vec<_> = built
        .elf
        .sections
        .iter()
        .filter(is_table)
        .filter(|section| section.size > 0)
        .collect();
    let mut random = |below: u64| {
        seed = seed
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1_442_695_040_888_963_407);
        (seed >> 33) % below
    };
    let code = built.elf.section(".text").unwrap();
    for _ in 0..400 {
        let (mut bytes, table) = (whole.clone(), tables[random(tables.len() as u64) as usize]);
        for _ in 0..3 {
            bytes[(table.offset + random(table.size)) as usize] =
                [0, 0xff, 0x80, random(256) as u8][random(4) as usize];
        }
        let elf = Elf::parse(bytes.into()).unwrap();
        let (info, unwinding) = (
            DebugInfo::new(elf.clone()).unwrap(),
            UnwindTables::new(&elf).unwrap(),
        );
        for address in (code.address..code.end()).step_by(16).map(LinkAddress) {
            _ = (
                info.frames(address),
                unwinding.exact_rule_at(address),
                unwinding.function_at(address),
            );
        }
        objfile::plt::stubs(&elf, &objfile::SymbolTable::default());
        noticed += usize::from(info.damage().is_some());
    }
    assert!(noticed > 20, "{noticed}");
}
