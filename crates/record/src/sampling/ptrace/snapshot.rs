//! What is read of a thread while it is stopped.

use std::sync::Arc;

use base::Endian;
use perfdata::{AttrFlags, EventAttr, SampleType};
use sys::procfs::{self, Mapping};
use sys::ptrace::Stopped;
use sys::thread_stat::{ProgramLayout, StatFile, ThreadStat, ThreadState};

use super::registers::Registers;
use crate::target::Thread;

/// The kernel's default for `perf_event_max_stack`.
const DEFAULT_MAX_FRAMES: usize = 127;
/// A record has at most 65,535 bytes, and the rest of a sample needs fewer than 512.
const MAX_STACK_COPY: usize = 65_528 - 512;

/// What each snapshot holds.
#[derive(Clone, Copy)]
pub(super) struct Contents {
    /// 0 for no walk along the frame pointers.
    max_frames: usize,
    stack_size: usize,
}

impl Contents {
    pub fn of(attr: &EventAttr) -> Contents {
        let walks = attr.sample_type.contains(SampleType::CALLCHAIN)
            && !attr.flags.contains(AttrFlags::EXCLUDE_CALLCHAIN_USER);
        Contents {
            max_frames: match attr.sample_max_stack {
                _ if !walks => 0,
                0 => DEFAULT_MAX_FRAMES,
                frames => usize::from(frames).min(MAX_STACK_COPY / 8),
            },
            stack_size: (attr.sample_stack_user as usize).min(MAX_STACK_COPY),
        }
    }
}

pub(super) struct Request {
    pub thread: Thread,
    pub stat: Arc<StatFile>,
    /// The maps are read unless the process still has this layout.
    pub maps_known_for: Option<ProgramLayout>,
}

pub(super) enum Outcome {
    Taken(Box<Snapshot>),
    /// The thread fell asleep, ended, or became another by calling `exec`.
    Missed,
    Untraceable,
}

pub(super) struct Snapshot {
    pub stat: ThreadStat,
    pub registers: Registers,
    /// The instruction pointer, then return addresses.
    pub frames: Vec<u64>,
    pub stack: Vec<u8>,
    pub mappings: Option<Vec<Mapping>>,
}

/// `workload` is this process's child.
pub(super) fn take(request: &Request, contents: Contents, workload: Option<i32>) -> Outcome {
    // The request may have waited, and a sleeping thread must not be woken.
    if state_of(request) != ThreadState::Runnable {
        return Outcome::Missed;
    }
    let stopped = match Stopped::interrupt(request.thread.pid, request.thread.tid, workload) {
        Ok(Some(stopped)) if stopped.tid() == request.thread.tid => stopped,
        // A thread that is ending refuses too.
        Err(_) if state_of(request) != ThreadState::Ended => return Outcome::Untraceable,
        _ => return Outcome::Missed,
    };
    let Ok(bytes) = stopped.registers() else {
        return Outcome::Missed;
    };
    let Some(registers) = Registers::parse(&bytes) else {
        return Outcome::Untraceable;
    };
    let Some(stat) = request.stat.read() else {
        return Outcome::Missed;
    };

    let mut mappings = None;
    if request.maps_known_for != Some(stat.layout) {
        let Ok(current) = procfs::mappings(request.thread.pid) else {
            return Outcome::Missed;
        };
        mappings = Some(current);
    }
    let mut stack = vec![0; contents.stack_size];
    let len = stopped.read(registers.stack_pointer(), &mut stack);
    stack.truncate(len);
    Outcome::Taken(Box::new(Snapshot {
        frames: walk_frame_pointers(&stopped, &registers, contents.max_frames),
        stat,
        registers,
        stack,
        mappings,
    }))
}

fn state_of(request: &Request) -> ThreadState {
    request
        .stat
        .read()
        .map_or(ThreadState::Ended, |stat| stat.state)
}

fn walk_frame_pointers(stopped: &Stopped, registers: &Registers, max_frames: usize) -> Vec<u64> {
    let mut frames = Vec::new();
    if max_frames == 0 {
        return frames;
    }
    frames.push(registers.instruction_pointer());

    let mut address = registers.frame_pointer();
    let mut lowest = registers.stack_pointer();
    // Each caller's frame lies above its callee's, so the walk ends even where the chain is
    // garbage.
    while frames.len() < max_frames
        && address >= lowest
        && let Some(frame) = Frame::read(stopped, address, registers.word_size)
    {
        frames.push(registers.strip_signature(frame.return_address));
        lowest = address.saturating_add(1);
        address = frame.caller;
    }
    frames
}

/// The two words that a frame pointer points to.
struct Frame {
    caller: u64,
    return_address: u64,
}

impl Frame {
    fn read(stopped: &Stopped, address: u64, word_size: usize) -> Option<Frame> {
        let mut buffer = [0; 16];
        let len = stopped.read(address, &mut buffer[..2 * word_size]);
        Some(Frame {
            caller: Endian::NATIVE.word_at(&buffer[..len], 0, word_size)?,
            return_address: Endian::NATIVE.word_at(&buffer[..len], word_size, word_size)?,
        })
    }
}
