//! Booting a stock kernel under QEMU's software emulation to run a shell script.
//!
//! The script runs as root under `sh -e` in `/out`, with busybox and without a network. `/out` and
//! `/root` are brought back. Besides busybox it has two commands:
//!
//! - `step NAME COMMAND...` keeps the command's output and status for [`Boot::step`], and never
//!   fails itself.
//! - `as_user COMMAND...` runs the command as `user`, whose home is `/home/user`.

mod initramfs;

use std::fs::{self, File};
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, ensure};

use crate::debian::Dependencies;
use crate::{Flavour, Kernel, Ran, Result, Run, Scratch, cross, programs};
use initramfs::Initramfs;

const INIT: &str = r#"#!/bin/busybox sh
/bin/busybox --install -s /bin
export PATH=/usr/bin:/bin HOME=/root
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
mount -t debugfs debugfs /sys/kernel/debug
mount -t tracefs tracefs /sys/kernel/tracing
mount -t cgroup2 cgroup2 /sys/fs/cgroup
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin; ln -s fd/1 /dev/stdout; ln -s fd/2 /dev/stderr
chown user:user /home/user
chmod 755 /
chmod 1777 /out
cd /out
sh -e /script < /dev/null
echo $? > /status
# Loaded last, so that the script finds no module that it did not ask for.
for module in $(cat /disk-modules); do modprobe "$module"; done
tar cf /dev/vda -C / status out root && sync
poweroff -f
"#;

const STEP: &str = r#"#!/bin/sh
name=/out/$1
shift
echo "$*" > "$name.command"
"$@" > "$name.stdout" 2> "$name.stderr"
echo $? > "$name.status"
"#;

const AS_USER: &str = r#"#!/bin/sh
exec su user -c 'PATH=/usr/bin:/bin; exec "$0" "$@"' -- "$@"
"#;

/// Without `no_timer_check`, x86 panics at boot when a busy host delays the first timer interrupts.
/// Page-table isolation makes the emulator drop its translations at each system call.
const KERNEL_ARGUMENTS: &str =
    "quiet panic=-1 softlockup_panic=1 no_timer_check nopti cryptomgr.notests init_on_alloc=0";

/// Now and then an emulated CPU still runs the breakpoint with which x86 patched its code, or stops
/// answering the other one. Such a boot is repeated.
const EMULATOR_FAULTS: [&str; 2] = [" int3: 0000 ", "BUG: soft lockup"];

/// A boot whose console shows one of [`EMULATOR_FAULTS`].
#[derive(Debug)]
struct EmulatorFault {
    console: String,
}

impl std::fmt::Display for EmulatorFault {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "the guest's kernel oopsed; its console:\n{}",
            self.console
        )
    }
}

impl std::error::Error for EmulatorFault {}

/// The exit status of `timeout`.
const TIMED_OUT: i32 = 124;

const SHARE_HOST: &str =
    "-virtfs local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap";

const MOUNT_HOST: &str = "for module in virtio_pci 9pnet_virtio 9p; do modprobe $module; done
mkdir /host
mount -t 9p -o ro,cache=loose,msize=512000 host /host
";

/// What a guest is made of. It can be booted many times, and gets a new KASLR offset each time.
#[derive(Clone, Debug)]
pub struct Guest {
    flavour: Flavour,
    ferf: bool,
    perf: bool,
    newest_perf: bool,
    boot_image: bool,
    host_files: bool,
    programs: Vec<PathBuf>,
    files: Vec<(PathBuf, PathBuf)>,
    modules: Vec<String>,
    kernel_arguments: String,
    cpus: u32,
    megabytes: u32,
    seconds: u32,
}

impl Guest {
    /// A guest with busybox alone, and so with no shared library.
    pub fn new(flavour: Flavour) -> Guest {
        Guest {
            flavour,
            ferf: false,
            perf: false,
            newest_perf: false,
            boot_image: false,
            host_files: false,
            programs: Vec::new(),
            files: Vec::new(),
            modules: Vec::new(),
            kernel_arguments: String::new(),
            cpus: 2,
            megabytes: 1536,
            seconds: 600,
        }
    }

    /// Adds the ferf under test. For arm64 this builds it.
    pub fn ferf(self) -> Guest {
        Guest { ferf: true, ..self }
    }

    /// Adds `perf`: on x86-64 this machine's, elsewhere that of the kernel's suite.
    pub fn perf(self) -> Guest {
        Guest { perf: true, ..self }
    }

    /// Adds Debian's newest perf as `newest-perf`, on x86-64.
    pub fn newest_perf(self) -> Guest {
        Guest {
            newest_perf: true,
            ..self
        }
    }

    /// Adds the kernel's image where its package puts it.
    pub fn boot_image(self) -> Guest {
        Guest {
            boot_image: true,
            ..self
        }
    }

    /// Shows all files of this machine, read-only, under `/host`.
    pub fn host_files(self) -> Guest {
        Guest {
            host_files: true,
            ..self
        }
        .modules(&["virtio_pci", "9pnet_virtio", "9p"])
    }

    /// Adds a program to `/usr/bin`, with its shared libraries.
    pub fn program(mut self, program: impl Into<PathBuf>) -> Guest {
        self.programs.push(program.into());
        self
    }

    /// Adds a file or a folder at `path`. It takes twice its size of the guest's memory.
    pub fn file(mut self, source: impl Into<PathBuf>, path: impl Into<PathBuf>) -> Guest {
        self.files.push((source.into(), path.into()));
        self
    }

    /// Adds modules for `modprobe`, with those that they depend on. None is loaded.
    pub fn modules(mut self, names: &[&str]) -> Guest {
        self.modules
            .extend(names.iter().map(|name| name.to_string()));
        self
    }

    pub fn kernel_arguments(self, arguments: &str) -> Guest {
        Guest {
            kernel_arguments: arguments.into(),
            ..self
        }
    }

    pub fn cpus(self, cpus: u32) -> Guest {
        Guest { cpus, ..self }
    }

    pub fn memory(self, megabytes: u32) -> Guest {
        Guest { megabytes, ..self }
    }

    /// Ends a guest that hangs.
    pub fn time_limit(self, seconds: u32) -> Guest {
        Guest { seconds, ..self }
    }

    /// Runs `script`, and fails with the console's output unless it succeeds.
    pub fn boot(&self, script: &str) -> Result<Boot> {
        for _ in 0..2 {
            match self.boot_once(script) {
                Err(error) if error.is::<EmulatorFault>() => {
                    eprintln!("the emulator erred; booting again");
                }
                result => return result,
            }
        }
        self.boot_once(script)
    }

    fn boot_once(&self, script: &str) -> Result<Boot> {
        let kernel = self.flavour.kernel()?;
        let scratch = Scratch::new()?;
        self.file_system(&kernel, script)?
            .write(&scratch.path("initramfs"))?;
        File::create(scratch.path("disk"))?.set_len(u64::from(self.megabytes) << 20)?;

        let emulation = self.emulate(&kernel, &scratch)?;
        let console = emulation.stdout.replace('\r', "") + &emulation.stderr;
        if EMULATOR_FAULTS.iter().any(|sign| console.contains(sign)) {
            return Err(EmulatorFault { console }.into());
        }
        ensure!(
            emulation.status != TIMED_OUT,
            "the guest still ran after {} s; its console:\n{console}",
            self.seconds
        );

        Command::new("tar")
            .words("--extract --no-same-owner --file disk")
            .current_dir(scratch.root())
            .ok()?;
        for spent in ["initramfs", "disk"] {
            fs::remove_file(scratch.path(spent))?;
        }
        let status = scratch
            .text("status")
            .with_context(|| format!("the guest died; its console:\n{console}"))?;
        ensure!(
            status.trim() == "0",
            "the guest's script ended with status {}; its console:\n{console}",
            status.trim()
        );
        Ok(Boot {
            out: scratch.inside("out"),
            kernel,
            console,
        })
    }

    /// Runs QEMU on the files `initramfs` and `disk` of `scratch`.
    fn emulate(&self, kernel: &Kernel, scratch: &Scratch) -> Result<Ran> {
        let Flavour {
            qemu,
            console,
            disk,
            ..
        } = self.flavour;
        let mut command = scratch.command("timeout");
        command
            .words(&format!("--foreground {} {qemu} -accel tcg", self.seconds))
            .words(&format!("-m {} -smp {}", self.megabytes, self.cpus))
            .words("-nodefaults -display none -serial stdio -no-reboot -initrd initramfs")
            .words("-drive file=disk,format=raw,if=none,id=disk,cache=unsafe")
            .words(&format!("-device {disk},drive=disk"));
        if self.host_files {
            command.words(SHARE_HOST);
        }
        let arguments = format!(
            "console={console} {KERNEL_ARGUMENTS} {}",
            self.kernel_arguments
        );
        command.args(["-append", &arguments]);
        command.arg("-kernel").arg(kernel.image()?).run()
    }

    /// Like [`Guest::boot`], with `/out` and `/root` as `earlier` left them, now all owned by root.
    pub fn reboot(&self, earlier: &Boot, script: &str) -> Result<Boot> {
        self.clone()
            .file(earlier.root(), "/out")
            .file(earlier.home(), "/root")
            .boot(script)
    }

    fn file_system(&self, kernel: &Kernel, script: &str) -> Result<Initramfs> {
        let mut files = Initramfs::default();
        for folder in ["proc", "sys", "dev", "out", "root", "home/user"] {
            files.folder(folder, 0o755);
        }
        files.folder("tmp", 0o1777);
        files.text(
            "etc/passwd",
            0o644,
            "root:x:0:0::/root:/bin/sh\nuser:x:1000:1000::/home/user:/bin/sh\n",
        );
        files.text("etc/group", 0o644, "root:x:0:\nuser:x:1000:\n");
        files.text("init", 0o755, INIT);
        files.text("usr/bin/step", 0o755, STEP);
        files.text("usr/bin/as_user", 0o755, AS_USER);
        files.text(
            "script",
            0o644,
            &[if self.host_files { MOUNT_HOST } else { "" }, script].concat(),
        );

        let disk_modules: &[&str] = match self.flavour.disk {
            "virtio-blk-pci" => &["virtio_pci", "virtio_blk"],
            "virtio-blk-device" => &["virtio_mmio", "virtio_blk"],
            _ => &["virtio_blk"],
        };
        files.text("disk-modules", 0o644, &disk_modules.join(" "));
        files.modules(
            kernel,
            disk_modules
                .iter()
                .copied()
                .chain(self.modules.iter().map(String::as_str)),
        )?;
        if self.boot_image {
            let image = kernel.image()?;
            files.copy(&image, image.strip_prefix(&kernel.root)?)?;
        }
        self.add_programs(&mut files)?;
        for (source, path) in &self.files {
            files.copy(source, path)?;
        }
        Ok(files)
    }

    /// The root of the system that programs take their libraries from.
    fn system(&self) -> Result<PathBuf> {
        let suite = self.flavour.suite;
        match suite.arch {
            "amd64" => Ok(PathBuf::from("/")),
            _ if self.perf => suite.packages(&["linux-perf", "libgcc-s1"], Dependencies::With),
            _ => suite.packages(&["libgcc-s1"], Dependencies::With),
        }
    }

    fn add_programs(&self, files: &mut Initramfs) -> Result {
        let suite = self.flavour.suite;
        let busybox = suite.packages(&["busybox-static"], Dependencies::Without)?;
        let busybox = ["bin/busybox", "usr/bin/busybox"].map(|path| busybox.join(path));
        files.copy(
            busybox
                .iter()
                .find(|path| path.exists())
                .context("no busybox")?,
            "bin/busybox".as_ref(),
        )?;

        if self.ferf {
            let ferf = match suite.arch {
                "amd64" => programs::ferf()?,
                "arm64" => cross::build_arm64()?,
                other => anyhow::bail!(
                    "ferf is not built for {other}: record with perf there, and read here"
                ),
            };
            files.program(&ferf, "usr/bin/ferf".as_ref(), &self.system()?)?;
        }
        if self.perf {
            files.program(
                &self.system()?.join("usr/bin/perf"),
                "usr/bin/perf".as_ref(),
                &self.system()?,
            )?;
        }
        if self.newest_perf {
            let root = programs::newest_perf_root()?;
            let folder = Path::new("opt/perf");
            files.copy(&root.join("usr/bin/perf"), &folder.join("perf"))?;
            files.libraries(&root.join("usr/bin/perf"), folder, &root)?;
            let launcher = programs::launcher("/opt/perf".as_ref(), "/opt/perf/perf".as_ref());
            files.text("usr/bin/newest-perf", 0o755, &launcher);
        }
        for program in &self.programs {
            let name = program.file_name().context("a program without a name")?;
            files.program(program, &Path::new("usr/bin").join(name), &self.system()?)?;
        }
        Ok(())
    }
}

/// What a guest left behind. As a [`Scratch`] it is the guest's `/out`, where this machine's
/// programs can go on.
pub struct Boot {
    out: Scratch,
    pub kernel: Kernel,
    pub console: String,
}

impl Boot {
    /// What the script's `step NAME ...` ran.
    pub fn step(&self, name: &str) -> Result<Ran> {
        let command = self.text(&format!("{name}.command"))?;
        Ok(Ran {
            command: format!(
                "`{}` (step {name}, Linux {})",
                command.trim(),
                self.kernel.release
            ),
            status: self.text(&format!("{name}.status"))?.trim().parse()?,
            stdout: self.text(&format!("{name}.stdout"))?,
            stderr: self.text(&format!("{name}.stderr"))?,
        })
    }

    /// The guest's `/root`, with its build-id cache.
    pub fn home(&self) -> PathBuf {
        self.root().with_file_name("root")
    }
}

impl Deref for Boot {
    type Target = Scratch;

    fn deref(&self) -> &Scratch {
        &self.out
    }
}
