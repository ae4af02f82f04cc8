//! What an event gives up, one step at a time, when the kernel refuses it.

use base::Diagnostic;
use perfdata::attr::{SW_CPU_CLOCK, TYPE_HARDWARE, TYPE_SOFTWARE};
use perfdata::{AttrFlags, BranchSampleType, SampleType};
use rustix::io::Errno;

use super::refusal::ParanoidLimit;
use super::{Purpose, USER_ONLY, means_unsupported};
use crate::event::{Event, Grouping};

pub(super) enum Fallback {
    /// What was given up, the user had not asked for.
    Silent,
    Noted(Diagnostic),
    /// Nothing is left to give up.
    Exhausted,
}

/// Changes `event` so that another try makes sense.
pub(super) fn fall_back(event: &mut Event, errno: Errno, purpose: Purpose) -> Fallback {
    if matches!(errno, Errno::ACCESS | Errno::PERM) {
        return leave_out_the_kernel(event, purpose);
    }
    if !means_unsupported(errno) && errno != Errno::NOSPC {
        return Fallback::Exhausted;
    }

    let attr = &mut event.attr;
    if event.settings.most_precise && attr.precise_ip > 0 {
        attr.precise_ip -= 1;
        return Fallback::Silent;
    }
    if errno == Errno::INVAL && attr.branch_sample_type.contains(BranchSampleType::HW_INDEX) {
        attr.branch_sample_type -= BranchSampleType::HW_INDEX;
        return Fallback::Silent;
    }
    if event.settings.weak_group && event.grouping == Grouping::Member && errno != Errno::NOENT {
        event.grouping = Grouping::Alone;
        let message = format!(
            "{} does not fit into its group, and runs outside it",
            event.name
        );
        return Fallback::Noted(Diagnostic::note(message));
    }
    if purpose != Purpose::Sampling {
        return Fallback::Exhausted;
    }

    let is_cycles = attr.kind == TYPE_HARDWARE && attr.config as u32 == 0;
    // Branch records need the hardware, so a clock would only fail in a more confusing way.
    let wants_hardware = attr.sample_type.contains(SampleType::BRANCH_STACK);
    let has_no_counter =
        errno != Errno::INVAL && (errno != Errno::OPNOTSUPP || attr.precise_ip == 0);
    if is_cycles && has_no_counter && !wants_hardware {
        return use_cpu_clock(event);
    }
    Fallback::Exhausted
}

fn use_cpu_clock(event: &mut Event) -> Fallback {
    event.attr.kind = TYPE_SOFTWARE;
    event.attr.config = SW_CPU_CLOCK;
    event.attr.precise_ip = 0;

    let what = if event.attr.sample_type.contains(SampleType::CALLCHAIN)
        && sys::machine::arch() == Some(base::Arch::S390x)
    {
        "cycles with call chains"
    } else {
        "cycles"
    };

    // A name that the user gave with `name=` stays.
    if event.name.contains("cycles") {
        let (_, modifiers) = event.name.rsplit_once([':', '/']).unwrap_or_default();
        let modifiers = modifiers.replace(['p', 'P'], "");
        event.name = "cpu-clock".into();
        if !modifiers.is_empty() {
            event.mark(&modifiers);
        }
    }
    Fallback::Noted(Diagnostic::note(format!(
        "this machine has no counter that can sample {what}, so cpu-clock is used"
    )))
}

fn leave_out_the_kernel(event: &mut Event, purpose: Purpose) -> Fallback {
    let flags = &mut event.attr.flags;
    let has_chains = event.attr.sample_type.contains(SampleType::CALLCHAIN);
    if flags.contains(AttrFlags::EXCLUDE_KERNEL) {
        // The samples of such an event have no kernel frames, but recent kernels want permission
        // for them unless they are declined too.
        if !has_chains || flags.contains(AttrFlags::EXCLUDE_CALLCHAIN_KERNEL) {
            return Fallback::Exhausted;
        }
        *flags |= AttrFlags::EXCLUDE_CALLCHAIN_KERNEL;
        return Fallback::Silent;
    }
    if event.settings.exact_levels || flags.contains(AttrFlags::EXCLUDE_USER) {
        return Fallback::Exhausted;
    }

    *flags |= USER_ONLY;
    if has_chains {
        *flags |= AttrFlags::EXCLUDE_CALLCHAIN_KERNEL;
    }
    event.mark("u");

    let left_out = match purpose {
        Purpose::Counting => "only user code is counted",
        Purpose::Sampling if has_chains => "kernel samples and kernel call chains are left out",
        Purpose::Sampling => "kernel samples are left out",
    };
    Fallback::Noted(match ParanoidLimit::above(1) {
        Some(ParanoidLimit { cause, remedy }) => {
            Diagnostic::note(format!("{left_out}, because {cause}")).with_remedy(remedy)
        }
        None => Diagnostic::note(format!(
            "{left_out}, because the kernel denies more; a security module may be the cause"
        )),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::Catalog;

    /// The event after the kernel has answered `errno` for as long as anything could be given up,
    /// and the number of notes.
    fn exhaust(text: &str, errno: Errno, purpose: Purpose) -> (Event, usize) {
        let mut event = Catalog::new(&sys::sysfs::Sysfs::at("/nowhere"), None)
            .parse(text)
            .unwrap()
            .pop()
            .unwrap();
        let mut notes = 0;
        loop {
            match fall_back(&mut event, errno, purpose) {
                Fallback::Silent => {}
                Fallback::Noted(_) => notes += 1,
                Fallback::Exhausted => return (event, notes),
            }
        }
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
    fn a_user_only_event_declines_kernel_frames_without_a_note() {
        let mut event = Event::default();
        event.attr.sample_type = SampleType::CALLCHAIN;
        event.attr.flags = USER_ONLY;
        event.settings.exact_levels = true;
        let first = fall_back(&mut event, Errno::ACCESS, Purpose::Sampling);
        assert!(matches!(first, Fallback::Silent));
        assert_eq!(
            event.attr.flags,
            USER_ONLY | AttrFlags::EXCLUDE_CALLCHAIN_KERNEL
        );
        let second = fall_back(&mut event, Errno::ACCESS, Purpose::Sampling);
        assert!(matches!(second, Fallback::Exhausted));
    }

    #[test]
    fn a_denied_event_gives_up_the_kernel_unless_it_asked_for_it() {
        let (event, notes) = exhaust("cpu-clock", Errno::ACCESS, Purpose::Counting);
        assert_eq!((&*event.name, notes), ("cpu-clock:u", 1));
        for name in ["cpu-clock:k", "cpu-clock:uk"] {
            let (event, notes) = exhaust(name, Errno::ACCESS, Purpose::Counting);
            assert_eq!((&*event.name, notes), (name, 0));
        }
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
