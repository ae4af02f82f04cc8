//! kallsyms and System.map: where they may be, and whether they are this kernel's.

use std::ops::Range;
use std::path::{Path, PathBuf};

use bstr::BString;
use objfile::kallsyms::{Kallsyms, ModuleLine, module_lines};

use super::Kernel;
use super::slot::{ListSlot, Origin};
use crate::cache::{EntryKind, MODULES_FILE};
use crate::evidence::Evidence;
use crate::gate::Offer;
use crate::kernel::facts::page_end;
use crate::kernel::list::{Extent, List};
use crate::kernel::names::in_brackets;
use crate::kernel::procfs::Procfs;
use crate::trail::{Refusal, Source};

const INDEX_KIND: &str = "kallsyms";

impl Kernel {
    /// From the quickest to read to the slowest.
    pub fn lists(&self) -> &[ListSlot] {
        self.lists.get_or_init(|| self.list_slots())
    }

    fn list_slots(&self) -> Vec<ListSlot> {
        let mut slots = Vec::new();
        if let Some(path) = self.given_kallsyms() {
            slots.push(ListSlot::new(
                source_by_name(path),
                path.to_owned(),
                Origin::Given,
            ));
        }
        if self.machine.is_host()
            && let Some(folder) = &self.context.recorded.kcore_dir
        {
            slots.push(filed(folder.join("kallsyms")));
        }
        let cached = self.context.cached(self.build_id(), EntryKind::Kallsyms);
        slots.extend(cached.into_iter().map(filed));

        if self.machine.is_host() && !slots.iter().any(ListSlot::is_live) {
            slots.push(in_proc(Procfs::live()));
        }
        if let Some(root) = self.context.root(self.machine)
            && root != Path::new("/")
        {
            slots.push(in_proc(Procfs::under(&root)));
        }

        if let Some(id) = self.build_id() {
            for folder in self
                .context
                .caches()
                .flat_map(|cache| cache.saved_kcores(&id))
            {
                slots.push(filed(folder.join("kallsyms")));
            }
        }
        for path in self.system_maps() {
            slots.push(ListSlot::new(Source::SystemMap, path, Origin::Found));
        }
        slots
    }

    fn system_maps(&self) -> Vec<PathBuf> {
        let Some(release) = self.release() else {
            return Vec::new();
        };
        let paths = [
            format!("/boot/System.map-{release}"),
            format!("/usr/lib/debug/boot/System.map-{release}"),
            format!("/usr/lib/modules/{release}/System.map"),
            format!("/lib/modules/{release}/build/System.map"),
        ];
        paths.iter().filter_map(|path| self.rooted(path)).collect()
    }

    pub fn list<'a>(&self, slot: &'a ListSlot) -> Result<&'a Offer<List>, Refusal> {
        slot.load_once(|| self.load_list(slot))
    }

    fn load_list(&self, slot: &ListSlot) -> Result<Offer<List>, Refusal> {
        // These checks come before the reading, which takes long for /proc/kallsyms.
        self.host().metadata(&slot.path)?;
        let by_build_id = self.identify_list(slot)?;

        let text = slot.read(self.host())?;
        let parse = || Kallsyms::parse(&text);
        let kallsyms = self.context.indexed(INDEX_KIND, &text, parse)?;
        let extent = Extent::of(&kallsyms, slot.is_live())?;
        if !slot.is_given() {
            extent.require_whole()?;
        }

        let slide = self.place(&kallsyms.core, slot.is_given() && extent == Extent::Whole)?;
        let list = List {
            kallsyms,
            slide: slide.unwrap_or(0),
            modules: self.modules_beside(slot),
            extent,
        };
        if by_build_id.is_none() || matches!(slot.origin, Origin::Filed) {
            self.check_size(&list.kallsyms.core, list.slide)?;
        }
        let mut evidence = match by_build_id {
            Some(evidence) if slide.is_some() => evidence,
            _ => self.cross_examine(slot, &list, slide.is_some())?,
        };
        if extent == Extent::CutOff {
            evidence = Evidence::CutOff(Box::new(evidence));
        }

        if slot.is_live()
            && evidence.is_verified()
            && let Some(cache) = self.context.own_cache()
        {
            // The next run reads the copy's index in a fraction of the time. A failure costs only
            // that.
            if let Ok(Some(path)) = Procfs::live().store_kallsyms(self.host(), &cache, &text)
                && let Ok(copy) = self.host().bytes(&path)
                && let Some(indexes) = &self.context.indexes
            {
                indexes.put(INDEX_KIND, &copy, &list.kallsyms);
            }
        }
        Ok(Offer {
            value: list,
            evidence,
        })
    }

    fn modules_beside(&self, slot: &ListSlot) -> Vec<ModuleLine> {
        let path = match &self.context.options.guest_modules {
            Some(given) if slot.is_given() && !self.machine.is_host() => given.clone(),
            _ => slot.path.with_file_name(MODULES_FILE),
        };
        module_lines(&self.host().bytes(&path).unwrap_or_default())
    }

    /// `None` where no build id decides, and the list is still worth reading.
    fn identify_list(&self, slot: &ListSlot) -> Result<Option<Evidence>, Refusal> {
        if let Some(recorded) = self.build_id() {
            if let Some(found) = slot.kernel_build_id(self.host()) {
                if slot.is_live() && !found.matches(&recorded) {
                    return Err(Refusal::mismatch(format!(
                        "this machine runs another kernel (build id {found}, not the recording's \
                         {recorded})"
                    )));
                }
                return self.check_build_id(Some(found)).map(Some);
            }
            if matches!(slot.origin, Origin::Filed) {
                return Ok(Some(Evidence::FiledUnder(recorded)));
            }
        }

        if slot.is_given() {
            return Ok(None);
        }
        if slot.is_live() {
            self.check_running_kernel()?;
        } else {
            self.check_age(&slot.path)?;
        }
        Ok(None)
    }

    /// For /proc/kallsyms, where there are no two build ids to compare.
    fn check_running_kernel(&self) -> Result<(), Refusal> {
        let reason = if self.build_id().is_some() {
            "/sys/kernel/notes does not prove that this is the recorded kernel"
        } else if self.release().is_none() {
            "the recording has neither a build id nor a release for its kernel"
        } else if self.host().release().as_deref() != self.release() {
            "the recording has no build id for its kernel, and is of another release"
        } else {
            return self.check_boot();
        };
        Err(Refusal::mismatch(reason))
    }

    /// A list that has to be of the recorded boot: the live one while sampling, or one that was
    /// given for a recording that does not place the code itself.
    fn list_of_this_boot(&self) -> Option<&List> {
        let is_unplaced = !self.machine.is_host() || self.facts().placement.is_none();
        for slot in self.lists() {
            let is_of_this_boot = match slot.origin {
                Origin::Given => is_unplaced,
                Origin::Proc(_) => self.context.recorded.live,
                Origin::Filed | Origin::Found => false,
            };
            if is_of_this_boot
                && let Ok(Offer { value: list, .. }) = self.list(slot)
                && list.slide == 0
                && !list.kallsyms.ends_in_mid_line
            {
                return Some(list);
            }
        }
        None
    }

    /// The name and addresses of a module, BPF program or trampoline that is in no record.
    pub fn listed_code_at(&self, address: u64) -> Option<(BString, Range<u64>)> {
        let modules = &self.list_of_this_boot()?.kallsyms.modules;
        let (module, symbol) = modules
            .iter()
            .flat_map(|module| module.code().map(move |symbol| (module, symbol)))
            .filter(|(_, symbol)| symbol.address <= address)
            .max_by_key(|(_, symbol)| symbol.address)?;

        // The list has no sizes, and only the page in which a last function starts is surely its
        // own.
        let (name, range) = if module.is_made_up() {
            let starts = modules
                .iter()
                .flat_map(|module| module.code())
                .map(|it| it.address);
            let next = starts
                .filter(|&start| start > address)
                .min()
                .unwrap_or(u64::MAX);
            (
                symbol.name.clone(),
                symbol.address..page_end(symbol.address).min(next),
            )
        } else {
            let first = module.code().next()?.address;
            let last = module.code().next_back()?.address;
            (in_brackets(&module.name), first..page_end(last))
        };
        range.contains(&address).then_some((name, range))
    }
}

fn filed(path: PathBuf) -> ListSlot {
    ListSlot::new(Source::Kallsyms, path, Origin::Filed)
}

fn in_proc(procfs: Procfs) -> ListSlot {
    ListSlot::new(
        Source::Kallsyms,
        procfs.kallsyms_path(),
        Origin::Proc(procfs),
    )
}

fn source_by_name(path: &Path) -> Source {
    let name = path.file_name().unwrap_or_default();
    if name.as_encoded_bytes().starts_with(b"System.map") {
        Source::SystemMap
    } else {
        Source::Kallsyms
    }
}
