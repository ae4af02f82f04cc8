//! kallsyms and System.map: where they may be, and whether they are this kernel's.

use std::ops::Range;
use std::path::{Path, PathBuf};

use base::decompress::unpack_file;
use base::file::Bytes;
use base::{BuildId, Endian};
use bstr::{BString, ByteSlice};
use objfile::elf::build_id_in_notes;
use objfile::kallsyms::{Kallsyms, ModuleLine, module_lines};

use super::machine::{Judged, Kernel, ListSlot};
use super::{PAGE, Running, refute};
use crate::cache::EntryKind;
use crate::gate::{Log, Proof};
use crate::{Confidence, Fault, Host, Need, Refusal, Source};

pub(super) const LIVE_KALLSYMS: &str = "/proc/kallsyms";
/// Beside a kallsyms that ferf saved: the build id of each module, and the kernel's under the name `vmlinux`.
pub(crate) const BUILD_IDS_FILE: &str = "build-ids";

/// What vouches for a list.
pub(super) enum ListPlace {
    /// It is `ROOT/proc/kallsyms`, so `ROOT/sys` has the build ids.
    Proc { root: PathBuf },
    /// A cache has it under the kernel's build id.
    Filed,
    /// Only the files beside it.
    Loose,
}

pub(super) struct List {
    pub kallsyms: Kallsyms,
    /// Recorded address minus listed address, for the kernel proper.
    pub slide: u64,
    /// The /proc/modules of the same boot, or nothing.
    pub modules: Vec<ModuleLine>,
    /// It ends before the kernel's code does.
    pub cut_off: bool,
}

/// The build id in a copy of /sys/kernel/notes, of either byte order.
pub(super) fn build_id_of_notes(host: &dyn Host, path: &Path) -> Option<BuildId> {
    let notes = host.bytes(path).ok()?;
    [Endian::Little, Endian::Big]
        .into_iter()
        .find_map(|endian| build_id_in_notes(&notes, endian))
}

pub(super) fn module_notes(root: &Path, module: &[u8]) -> Option<PathBuf> {
    let name = module.to_str().ok().filter(|name| !name.contains('/'))?;
    Some(
        root.join("sys/module")
            .join(name)
            .join("notes/.note.gnu.build-id"),
    )
}

impl ListSlot {
    /// The build id of the kernel, or of a module, in the boot that the list came from.
    pub fn build_id_of(&self, host: &dyn Host, module: Option<&[u8]>) -> Option<BuildId> {
        if let ListPlace::Proc { root } = &self.detail {
            let notes = module.map_or_else(
                || Some(root.join("sys/kernel/notes")),
                |name| module_notes(root, name),
            );
            return build_id_of_notes(host, &notes?);
        }
        let saved = || {
            let ids = host.bytes(&self.path.with_file_name(BUILD_IDS_FILE)).ok()?;
            let mut ids = ids.lines().filter_map(|line| line.split_once_str(" "));
            ids.find(|(name, _)| *name == module.unwrap_or(b"vmlinux"))?
                .1
                .to_str()
                .ok()?
                .parse()
                .ok()
        };
        saved().or_else(|| {
            module
                .is_none()
                .then(|| build_id_of_notes(host, &self.path.with_file_name("notes")))?
        })
    }

    pub fn is_live(&self) -> bool {
        self.path == Path::new(LIVE_KALLSYMS)
    }
}

impl Kernel {
    /// From the quickest to read to the slowest.
    pub fn lists(&self) -> &[ListSlot] {
        self.lists.get_or_init(|| {
            let (options, host) = (&self.context.options, self.machine.is_host());
            let list = |path: PathBuf, place| ListSlot::new(Source::Kallsyms, path, place);
            let in_proc =
                |root: PathBuf| list(root.join("proc/kallsyms"), ListPlace::Proc { root });
            let given = if host {
                &options.kallsyms
            } else {
                &options.guest_kallsyms
            };
            let given = given.clone().map(|path| match path.to_str() {
                Some(LIVE_KALLSYMS) => ListSlot {
                    given: true,
                    ..in_proc("/".into())
                },
                _ => ListSlot {
                    given: true,
                    source: source_by_name(&path),
                    ..list(path, ListPlace::Loose)
                },
            });
            let mut slots = Vec::from_iter(given);
            let own = self.context.recorded.kcore_dir.iter().filter(|_| host);
            slots.extend(own.map(|folder| list(folder.join("kallsyms"), ListPlace::Filed)));
            let cached = self.context.cached(self.build_id(), EntryKind::Kallsyms);
            slots.extend(cached.into_iter().map(|path| list(path, ListPlace::Filed)));
            if host && !slots.iter().any(ListSlot::is_live) {
                slots.push(in_proc("/".into()));
            }
            slots.extend(
                self.context
                    .root(self.machine)
                    .filter(|root| root != Path::new("/"))
                    .map(in_proc),
            );
            slots.extend(
                self.saved_kcores()
                    .map(|folder| list(folder.join("kallsyms"), ListPlace::Filed)),
            );
            slots.extend(
                self.system_maps()
                    .map(|path| ListSlot::new(Source::SystemMap, path, ListPlace::Loose)),
            );
            slots
        })
    }

    pub fn saved_kcores(&self) -> impl Iterator<Item = PathBuf> {
        let id = self.build_id();
        self.context
            .caches()
            .flat_map(move |cache| id.map(|id| cache.saved_kcores(&id)).unwrap_or_default())
    }

    fn system_maps(&self) -> impl Iterator<Item = PathBuf> {
        let of_release = |release| {
            [
                format!("/boot/System.map-{release}"),
                format!("/usr/lib/debug/boot/System.map-{release}"),
                format!("/usr/lib/modules/{release}/System.map"),
                format!("/lib/modules/{release}/build/System.map"),
            ]
        };
        self.release()
            .into_iter()
            .flat_map(of_release)
            .filter_map(|path| self.rooted(path))
    }

    pub fn list<'a>(&self, slot: &'a ListSlot) -> &'a Result<Judged<List>, Refusal> {
        slot.verdict.get_or_init(|| self.load_list(slot))
    }

    fn load_list(&self, slot: &ListSlot) -> Result<Judged<List>, Refusal> {
        let host = &*self.context.host;
        host.metadata(&slot.path)?;
        let identity = self.identify_list(slot)?;
        let text = unpack_file(if slot.given {
            host.given_bytes(&slot.path)?
        } else {
            host.bytes(&slot.path)?
        })?;
        let kallsyms = Kallsyms::parse(&text)?;
        let cut_off = check_whole(&kallsyms, slot.is_live())?;
        if cut_off && !slot.given {
            return Err(self::cut_off("it has no _etext"));
        }
        let given_modules = self
            .context
            .options
            .guest_modules
            .clone()
            .filter(|_| slot.given && !self.machine.is_host());
        let modules =
            host.bytes(&given_modules.unwrap_or_else(|| slot.path.with_file_name("modules")));
        let modules = modules.map(|text| module_lines(&text)).unwrap_or_default();
        let slide = refute::place(self, &kallsyms.core, slot.given && !cut_off)?;
        if identity.is_none() || matches!(slot.detail, ListPlace::Filed) {
            refute::check_size(self, &kallsyms.core, slide.unwrap_or(0))?;
        }
        let list = List {
            slide: slide.unwrap_or(0),
            kallsyms,
            modules,
            cut_off,
        };
        let (confidence, mut evidence) = match identity {
            Some(verified) if slide.is_some() => verified,
            _ => refute::cross_examine(self, slot, &list, slide.is_some())?,
        };
        if cut_off {
            evidence.push_str("; it is cut off before _etext, so only its first part is used");
        }
        if slot.is_live() && confidence == Confidence::Verified {
            self.keep_live_list(&text);
        }
        Ok(Judged {
            value: list,
            confidence,
            evidence,
        })
    }

    /// `None` where no build id decides. It comes before the reading, which takes long for /proc/kallsyms.
    fn identify_list(&self, slot: &ListSlot) -> Result<Option<(Confidence, String)>, Refusal> {
        let (recorded, found) = (self.build_id(), slot.build_id_of(&*self.context.host, None));
        let mismatch = |reason: String| Err(Refusal::new(Fault::Mismatch, reason));
        match (recorded, found, &slot.detail) {
            (Some(recorded), Some(found), _) if slot.is_live() && !found.matches(&recorded) => {
                mismatch(format!(
                    "this machine runs another kernel (build id {found}, not the recording's {recorded})"
                ))
            }
            (Some(_), Some(_), _) => self
                .gate(&Log::default(), Need::Names)
                .judge(Proof::BuildId(found))
                .map(Some),
            (Some(id), None, ListPlace::Filed) => Ok(Some((
                Confidence::Verified,
                format!("filed under build id {id}"),
            ))),
            _ if slot.given => Ok(None),
            _ if !slot.is_live() => refute::check_age(self, &slot.path).map(|()| None),
            (Some(_), None, _) => {
                mismatch("/sys/kernel/notes does not prove that this is the recorded kernel".into())
            }
            (None, ..) if self.release().is_none() => {
                mismatch("the recording has neither a build id nor a release for its kernel".into())
            }
            (None, ..)
                if Running::release_of(&*self.context.host)
                    .is_none_or(|it| Some(&it[..]) != self.release()) =>
            {
                mismatch(
                    "the recording has no build id for its kernel, and is of another release"
                        .into(),
                )
            }
            (None, ..) => refute::check_boot(self).map(|()| None),
        }
    }

    /// The next run reads the copy in a tenth of the time. Failing to write it costs only that.
    fn keep_live_list(&self, text: &Bytes) {
        let running = Running::new(self.context.host.clone(), self.context.options.clone());
        _ = running.store_kallsyms(text);
    }

    /// A module, BPF program or trampoline that is in no record, from a list that has to be of the recorded boot:
    /// the live one while sampling, or one that was given for a recording that does not place the code itself.
    pub fn listed_code_at(&self, address: u64) -> Option<(BString, Range<u64>)> {
        let unplaced = !self.machine.is_host() || self.facts().placement.is_none();
        let of_this_boot = |slot: &&ListSlot| match slot.given {
            true => unplaced,
            false => self.context.recorded.live && matches!(slot.detail, ListPlace::Proc { .. }),
        };
        let lists = self
            .lists()
            .iter()
            .filter(of_this_boot)
            .filter_map(|slot| self.list(slot).as_ref().ok());
        let list = lists
            .map(|judged| &judged.value)
            .find(|list| list.slide == 0 && !list.kallsyms.ends_in_mid_line)?;
        let symbols = || {
            list.kallsyms
                .modules
                .iter()
                .flat_map(|module| module.code().map(move |it| (module, it)))
        };
        let (module, symbol) = symbols()
            .filter(|(_, it)| it.address <= address)
            .max_by_key(|(_, it)| it.address)?;
        // The list has no sizes, and only the page in which a last function starts is surely its own.
        let page_end = |address: u64| (address | (PAGE - 1)).saturating_add(1);
        let (name, range) = if module.is_made_up() {
            let next = symbols()
                .map(|(_, it)| it.address)
                .filter(|&next| next > address)
                .min()
                .unwrap_or(u64::MAX);
            (
                symbol.name.clone(),
                symbol.address..page_end(symbol.address).min(next),
            )
        } else {
            let range = module.code().next()?.address..page_end(module.code().next_back()?.address);
            ([b"[", &module.name[..], b"]"].concat().into(), range)
        };
        range.contains(&address).then_some((name, range))
    }
}

/// Whether the list is cut off in a way that leaves its first part usable.
pub(super) fn check_whole(list: &Kallsyms, is_live: bool) -> Result<bool, Refusal> {
    if list.zeroed {
        let remedy = match is_live {
            true => {
                "run as root, or set kernel.kptr_restrict to 0 and kernel.perf_event_paranoid to 1"
            }
            false => "copy /proc/kallsyms again as root, with kernel.kptr_restrict at 0 or 1",
        };
        let reason = "its addresses are all zero, because kptr_restrict hid them";
        return Err(Refusal::new(Fault::Zeroed, reason).with_remedy(remedy));
    }
    if list
        .core
        .table()
        .iter()
        .next()
        .is_some_and(|only| only.name.starts_with(b"The real System.map is in"))
    {
        return Err(Refusal::new(Fault::Missing, "only Debian's placeholder"));
    }
    if let Some(line) = list.first_bad_line {
        return Err(Refusal::new(
            Fault::Damaged,
            format!("it is damaged: line {line} is not `ADDRESS TYPE NAME`"),
        ));
    }
    let lacks_end = list.core.address_of(b"_etext").is_none();
    if !lacks_end && list.core.text_start().is_none() {
        return Err(cut_off("it has no _text or _stext"));
    }
    if !list.in_order && (lacks_end || list.ends_in_mid_line) {
        return Err(cut_off(if lacks_end {
            "it has no _etext"
        } else {
            "its last line is incomplete"
        }));
    }
    Ok(lacks_end)
}

pub(super) fn cut_off(sign: &str) -> Refusal {
    Refusal::new(Fault::Damaged, format!("it is cut off: {sign}"))
        .with_remedy("copy the whole file again")
}

fn source_by_name(path: &Path) -> Source {
    let is_map = path
        .file_name()
        .is_some_and(|name| name.as_encoded_bytes().starts_with(b"System.map"));
    if is_map {
        Source::SystemMap
    } else {
        Source::Kallsyms
    }
}
