//! What an event gives up, one step at a time, when the kernel refuses it.

use base::Diagnostic;
use perfdata::attr::{SW_CPU_CLOCK, TYPE_HARDWARE, TYPE_HW_CACHE, TYPE_SOFTWARE};
use perfdata::{AttrFlags, BranchSampleType, SampleType};
use rustix::io::Errno;

use super::refusal::paranoid_limit;
use super::{Purpose, USER_ONLY, means_unsupported};
use crate::event::{Event, Grouping};

pub(super) struct Concession {
    /// `None` where the user asked for no more than the machine can do.
    pub note: Option<Diagnostic>,
}

/// Changes `event` so that another try makes sense. `None` where nothing is left to give up.
pub(super) fn concede(event: &mut Event, errno: Errno, purpose: Purpose) -> Option<Concession> {
    let silent = Some(Concession { note: None });
    let noted = |note| Some(Concession { note: Some(note) });
    let attr = &mut event.attr;
    if matches!(errno, Errno::ACCESS | Errno::PERM) {
        return leave_out_the_kernel(event, purpose).and_then(noted);
    }
    if !means_unsupported(errno) && errno != Errno::NOSPC {
        return None;
    }
    if event.wishes.most_precise && attr.precise_ip > 0 {
        attr.precise_ip -= 1;
        return silent;
    }
    if errno == Errno::INVAL && attr.branch_sample_type.contains(BranchSampleType::HW_INDEX) {
        attr.branch_sample_type -= BranchSampleType::HW_INDEX;
        return silent;
    }
    // Some PMUs cannot tell guests from the host. Leaving guests out was a default, not a request.
    let was_asked = event
        .name
        .rsplit([':', '/'])
        .next()
        .is_some_and(|modifiers| modifiers.contains('H'));
    if matches!(errno, Errno::INVAL | Errno::OPNOTSUPP)
        && attr.flags.contains(AttrFlags::EXCLUDE_GUEST)
        && !was_asked
    {
        attr.flags -= AttrFlags::EXCLUDE_GUEST;
        return silent;
    }
    if event.wishes.weak_group && event.grouping == Grouping::Member && errno != Errno::NOENT {
        event.grouping = Grouping::Alone;
        return noted(Diagnostic::note(format!(
            "{} does not fit into its group, and runs outside it",
            event.name
        )));
    }
    // Before Linux 6.6, Arm's PMUs cannot be named in the config, but the event's CPU picks the right one.
    let is_arm = cfg!(any(target_arch = "aarch64", target_arch = "arm"));
    let names_a_pmu = matches!(attr.kind, TYPE_HARDWARE | TYPE_HW_CACHE) && attr.config >> 32 != 0;
    if is_arm && names_a_pmu && errno == Errno::NOENT && purpose == Purpose::Sampling {
        attr.config &= u64::from(u32::MAX);
        return silent;
    }
    let is_cycles = attr.kind == TYPE_HARDWARE && attr.config as u32 == 0;
    // Branch records need the hardware, so a clock would only fail in a more confusing way.
    let wants_hardware = attr.sample_type.contains(SampleType::BRANCH_STACK);
    let has_no_counter =
        errno != Errno::INVAL && (errno != Errno::OPNOTSUPP || attr.precise_ip == 0);
    if purpose == Purpose::Sampling && is_cycles && has_no_counter && !wants_hardware {
        (attr.kind, attr.config, attr.precise_ip) = (TYPE_SOFTWARE, SW_CPU_CLOCK, 0);
        let modifiers = event
            .name
            .rsplit_once([':', '/'])
            .map_or("", |(_, letters)| letters)
            .replace(['p', 'P'], "");
        if event.name.contains("cycles") {
            event.name = format!(
                "cpu-clock{}{modifiers}",
                if modifiers.is_empty() { "" } else { ":" }
            );
        }
        return noted(Diagnostic::note(
            "this machine has no counter that can sample cycles, so cpu-clock is used",
        ));
    }
    None
}

fn leave_out_the_kernel(event: &mut Event, purpose: Purpose) -> Option<Diagnostic> {
    let flags = &mut event.attr.flags;
    if event.wishes.exact_levels
        || flags.intersects(AttrFlags::EXCLUDE_KERNEL | AttrFlags::EXCLUDE_USER)
    {
        return None;
    }
    let (cause, remedy) = paranoid_limit(1)?;
    *flags |= USER_ONLY;
    let has_chains = event.attr.sample_type.contains(SampleType::CALLCHAIN);
    if has_chains {
        *flags |= AttrFlags::EXCLUDE_CALLCHAIN_KERNEL;
    }
    event.mark("u");
    let left_out = match purpose {
        Purpose::Counting => "only user code is counted",
        Purpose::Sampling if has_chains => "kernel samples and kernel call chains are left out",
        Purpose::Sampling => "kernel samples are left out",
    };
    Some(Diagnostic::note(format!("{left_out}, because {cause}")).with_remedy(remedy))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::Catalog;

    /// The event after the kernel has answered `errno` for as long as anything could be given up, and the notes.
    fn exhaust(text: &str, errno: Errno, purpose: Purpose) -> (Event, usize) {
        let mut event = Catalog::new(&sys::sysfs::Sysfs::at("/nowhere"), None)
            .parse(text)
            .unwrap()
            .pop()
            .unwrap();
        let notes = std::iter::from_fn(|| concede(&mut event, errno, purpose))
            .filter_map(|step| step.note)
            .count();
        (event, notes)
    }

    #[test]
    fn only_sampled_cycles_become_a_clock() {
        let (event, notes) = exhaust("cycles:kP", Errno::NOENT, Purpose::Sampling);
        assert_eq!(
            (event.is_clock(), &*event.name, notes),
            (true, "cpu-clock:k", 1)
        );
        assert!(event.attr.flags.contains(AttrFlags::EXCLUDE_USER));
        assert!(
            !exhaust("cycles", Errno::NOENT, Purpose::Counting)
                .0
                .is_clock()
        );
        assert!(
            !exhaust("instructions", Errno::NOENT, Purpose::Sampling)
                .0
                .is_clock()
        );
    }

    #[test]
    fn precision_that_was_spelt_out_is_kept() {
        let (event, _) = exhaust("cycles:pp", Errno::OPNOTSUPP, Purpose::Sampling);
        assert_eq!((event.is_clock(), event.attr.precise_ip), (false, 2));
    }

    #[test]
    fn only_a_weak_group_lets_a_member_go() {
        assert_eq!(
            exhaust("{cycles,branches}:W", Errno::INVAL, Purpose::Counting)
                .0
                .grouping,
            Grouping::Alone
        );
        assert_eq!(
            exhaust("{cycles,branches}", Errno::INVAL, Purpose::Counting)
                .0
                .grouping,
            Grouping::Member
        );
    }
}
