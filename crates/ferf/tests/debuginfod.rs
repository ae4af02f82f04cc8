//! What is asked of debuginfod servers, and what is remembered. The servers are the test's own.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, SystemTime};

use base::{Arch, Endian, MachineId};
use objfile::Binding;
use objfile::elf::write::{ElfWriter, NewSection};
use objfile::elf::{ET_DYN, Elf};
use perfdata::{BuildIdEntry, CpuMode};
use testkit::kernel::build_id;
use testkit::{Ran, Recording, Sandbox};

const CODE: u64 = 0x1000;

/// Answers every request on the loopback interface with one file, or with 404.
struct Server {
    url: String,
    requests: Arc<AtomicUsize>,
}

impl Server {
    fn start(file: Option<Vec<u8>>) -> Server {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Server {
            url: format!("http://{}", listener.local_addr().unwrap()),
            requests: Arc::default(),
        };
        let requests = server.requests.clone();
        std::thread::spawn(move || {
            for connection in listener.incoming() {
                requests.fetch_add(1, Ordering::SeqCst);
                answer(&connection.unwrap(), file.as_deref());
            }
        });
        server
    }

    fn requests(&self) -> usize {
        self.requests.load(Ordering::SeqCst)
    }
}

fn answer(mut connection: &TcpStream, file: Option<&[u8]>) {
    for line in BufReader::new(connection).lines() {
        if line.unwrap().is_empty() {
            break;
        }
    }
    let status = if file.is_some() {
        "200 OK"
    } else {
        "404 Not Found"
    };
    let body = file.unwrap_or_default();
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Length: {}\r\n\r\n",
        body.len()
    );
    connection
        .write_all(&[head.as_bytes(), body].concat())
        .unwrap();
}

fn program(function: Option<&str>) -> Vec<u8> {
    let mut elf = ElfWriter::new(ET_DYN, Arch::X86_64, Endian::Little);
    let text = elf.section(NewSection::code(".text", CODE, vec![0x90; 16]));
    elf.build_id(build_id(7));
    if let Some(name) = function {
        elf.symbol(text, CODE, 16, Binding::Local, name.as_bytes());
    }
    elf.finish()
}

/// With a recording of one sample in a stripped program.
fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new(env!("CARGO_BIN_EXE_ferf"));
    let offset = Elf::parse(program(None).into()).unwrap().segments[0].offset;
    let path = sandbox.write("program", program(None));
    let path = path.as_os_str().as_encoded_bytes();

    let mut recording = Recording::with_chains();
    recording
        .mmap(10, CODE, 16, offset, path)
        .sample(10, 10, &[], &[CODE]);
    recording.features.set_build_ids([BuildIdEntry {
        mode: CpuMode::User,
        machine: MachineId::HOST,
        id: Some(build_id(7)),
        path,
    }]);
    recording.save(sandbox.root());
    sandbox
}

fn report(sandbox: &Sandbox, urls: &str) -> Ran {
    let mut command = sandbox.command("report -g none -s sym");
    let ran = Ran::of(command.env("DEBUGINFOD_URLS", urls));
    assert_eq!(ran.status, Some(0), "{ran:?}");
    ran
}

fn cache(sandbox: &Sandbox) -> PathBuf {
    sandbox.root().join(".cache/debuginfod_client")
}

fn marker(sandbox: &Sandbox) -> PathBuf {
    cache(sandbox).join(format!("{}/debuginfo", build_id(7)))
}

#[test]
fn ima_words_are_no_servers() {
    let sandbox = sandbox();
    let without_servers = report(&sandbox, "ima:enforcing ima:ignore");
    assert!(
        without_servers.stderr.contains("set DEBUGINFOD_URLS"),
        "{without_servers:?}"
    );

    let server = Server::start(Some(program(Some("hidden"))));
    let ran = report(
        &sandbox,
        &format!("ima:enforcing {} ima:ignore", server.url),
    );
    assert!(ran.stdout.contains("hidden"), "{ran:?}");
    assert!(
        ran.stderr.contains("IMA signatures") && !ran.stderr.contains("failed"),
        "{ran:?}"
    );
}

#[test]
fn a_miss_is_remembered_for_a_while() {
    let sandbox = sandbox();
    let server = Server::start(None);
    for _ in 0..2 {
        let said = report(&sandbox, &server.url).stderr;
        assert!(said.contains("no debuginfod server gave"), "{said}");
        assert!(!said.contains("set DEBUGINFOD_URLS"), "{said}");
        assert_eq!(server.requests(), 1);
    }

    let marker = File::open(marker(&sandbox)).unwrap();
    marker
        .set_modified(SystemTime::now() - Duration::from_secs(601))
        .unwrap();
    for _ in 0..2 {
        report(&sandbox, &server.url);
        assert_eq!(server.requests(), 2);
    }

    fs::write(cache(&sandbox).join("cache_miss_s"), "0\n").unwrap();
    report(&sandbox, &server.url);
    assert_eq!(server.requests(), 3);
}

#[test]
fn a_new_server_is_asked_at_once() {
    let sandbox = sandbox();
    report(&sandbox, &Server::start(None).url);
    let better = Server::start(Some(program(Some("hidden"))));
    assert!(report(&sandbox, &better.url).stdout.contains("hidden"));
}

#[test]
fn a_miss_that_elfutils_noted_counts() {
    let sandbox = sandbox();
    fs::create_dir_all(marker(&sandbox).parent().unwrap()).unwrap();
    fs::write(marker(&sandbox), "").unwrap();
    let server = Server::start(None);
    report(&sandbox, &server.url);
    assert_eq!(server.requests(), 0);
}

#[test]
fn a_failure_is_no_miss() {
    let sandbox = sandbox();
    let broken = Server::start(Some(b"not an ELF file".to_vec()));
    let urls = format!("{} {}", Server::start(None).url, broken.url);
    report(&sandbox, &urls);
    report(&sandbox, &urls);
    assert_eq!(broken.requests(), 2);
}
