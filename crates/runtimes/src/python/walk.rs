//! Following a running thread's list of frames, without believing a list that was changing.

use std::sync::Arc;

use super::code::{Call, Code, Codes};
use super::layout::{Bytecode, Entries, Layout, TopFrame};
use crate::memory::{PAGE_SIZE, Pages};
use crate::{Memory, Read};

/// The frames of one stack. Python's own limit is 1,000 by default.
const MOST_FRAMES: usize = 4096;
const MOST_THREADS: usize = 16 << 10;
/// Owners from this one on mark a frame that lies on the C stack.
const SHIM_OWNER: u8 = 3;
const GENERATOR_OWNER: u8 = 1;
/// From 3.14 on, these bits of a reference are no part of the address.
const REFERENCE_FLAGS: u64 = 3;
/// In bytes. The fields that are read of a frame lie before this.
const FRAME_HEADER: u64 = 104;

pub(super) struct PythonFrame {
    pub address: u64,
    pub code: Arc<Code>,
    /// Of its current instruction, in bytes.
    pub offset: u64,
    /// An address in the native frame of the call of the evaluation function that runs it.
    pub anchor: u64,
    /// It lies in a generator or a coroutine, so its address says nothing about its callers.
    pub is_in_generator: bool,
}

impl PythonFrame {
    /// Whether it is the same function in the same place.
    pub fn is_like(&self, other: &PythonFrame) -> bool {
        self.code.serial == other.code.serial
            && (self.address == other.address || self.is_in_generator)
    }
}

#[derive(Clone, Copy)]
struct RawFrame {
    address: u64,
    previous: u64,
    code: u64,
    instruction: u64,
    anchor: u64,
    is_in_generator: bool,
    /// Where the version shows that.
    is_executing: bool,
}

/// The addresses of the states of all threads, in all interpreters.
pub(super) fn thread_states(memory: &dyn Memory, layout: &Layout, runtime: u64) -> Vec<u64> {
    let mut states = Vec::new();
    let mut steps = 0..MOST_THREADS;
    let mut interpreter = memory.word(runtime, layout.first_interpreter).unwrap_or(0);
    while interpreter != 0 && steps.next().is_some() {
        let mut state = memory.word(interpreter, layout.first_thread).unwrap_or(0);
        while state != 0 && steps.next().is_some() {
            states.push(state);
            state = memory.word(state, layout.next_thread).unwrap_or(0);
        }
        interpreter = memory
            .word(interpreter, layout.next_interpreter)
            .unwrap_or(0);
    }
    states
}

/// A chain of calls that the thread has just been in, from the outermost frame on.
///
/// The list is read twice, microseconds apart, and most calls are shorter than that. The second
/// read is believed for as long as each frame is shown to belong to the one before it. The chain
/// also ends before a frame that is returning: a popped frame stays in memory, and still points at
/// the place of its caller, where another function may be running by now.
pub(super) fn read_stack(
    memory: &dyn Memory,
    layout: &Layout,
    codes: &mut Codes,
    thread_state: u64,
) -> Option<Vec<PythonFrame>> {
    let first = walk(memory, layout, thread_state)?;
    let second = walk(memory, layout, thread_state)?;
    let mut frames: Vec<PythonFrame> = Vec::with_capacity(second.len());
    // Both reads have every frame so far.
    let mut has_lasted = true;
    for (depth, raw) in second.iter().enumerate() {
        let Some(code) = codes.get(memory, layout, raw.code) else {
            break;
        };
        let Some(offset) = running_offset(&code, layout, raw.instruction) else {
            break;
        };
        let frame = PythonFrame {
            address: raw.address,
            code,
            offset,
            anchor: raw.anchor,
            is_in_generator: raw.is_in_generator,
        };
        if let Some(caller) = frames.last() {
            let link = Link {
                caller,
                raw_caller: &second[depth - 1],
                callee: &frame,
                raw_callee: raw,
                caller_has_lasted: has_lasted,
            };
            if !link.holds(memory, layout, codes) {
                break;
            }
        }

        has_lasted &= first.get(depth).is_some_and(|before| {
            before.address == raw.address
                && before.code == raw.code
                && running_offset(&frame.code, layout, before.instruction).is_some()
        });
        // In 3.10 frames lie anywhere on the heap, and samples seldom have need of a read.
        if !has_lasted && (frames.is_empty() || layout.has_call_for_each_frame()) {
            break;
        }
        frames.push(frame);
    }
    Some(frames)
}

/// Two frames that follow each other in the second read.
struct Link<'a> {
    caller: &'a PythonFrame,
    raw_caller: &'a RawFrame,
    callee: &'a PythonFrame,
    raw_callee: &'a RawFrame,
    /// The first read has it too, so the callee was found running between two sights of it.
    caller_has_lasted: bool,
}

impl Link<'_> {
    /// Whether the one has called the other.
    fn holds(&self, memory: &dyn Memory, layout: &Layout, codes: &mut Codes) -> bool {
        let Link { caller, callee, .. } = self;
        // A frame that an exception has popped does not look as if it had returned.
        let is_inline = caller.anchor == callee.anchor;
        let has_started = caller.offset > 0 || caller.code.is_hidden();
        if is_inline && (self.raw_caller.is_executing || !has_started) {
            return false;
        }

        // Such frames are copied within nanoseconds of each other.
        let are_neighbours = is_inline
            && !caller.is_in_generator
            && !callee.is_in_generator
            && share_a_page(caller.address, callee.address);
        let call = Call {
            caller: caller.code.serial,
            offset: caller.offset,
            callee: callee.code.serial,
        };
        if codes.knows_call(call) {
            return self.caller_has_lasted || are_neighbours;
        }
        let is_proven = self.caller_has_lasted && (are_neighbours || self.stays(memory, layout));
        if is_proven {
            codes.learn_call(call);
        }
        is_proven
    }

    /// Whether both places keep their functions for a moment, and are found linked again. In a
    /// short loop, the two reads may have met different rounds of it.
    fn stays(&self, memory: &dyn Memory, layout: &Layout) -> bool {
        const LOOKS: usize = 12;
        let fields = [
            self.caller.address.wrapping_add(layout.frame_code),
            self.callee.address.wrapping_add(layout.frame_code),
            self.callee.address.wrapping_add(layout.frame_previous),
        ];
        let mut looks = [[[0; 8]; 3]; LOOKS];
        let mut reads = Vec::new();
        for (buffer, &address) in looks.iter_mut().flatten().zip(fields.iter().cycle()) {
            reads.push(Read { address, buffer });
        }
        if memory.read_all(&mut reads).is_none() {
            return false;
        }

        let mut is_linked = false;
        for look in looks {
            let [caller, callee, previous] = look.map(u64::from_le_bytes);
            if caller & !REFERENCE_FLAGS != self.raw_caller.code
                || callee & !REFERENCE_FLAGS != self.raw_callee.code
            {
                return false;
            }
            is_linked |= previous == self.raw_callee.previous;
        }
        is_linked
    }
}

fn share_a_page(one: u64, other: u64) -> bool {
    one.min(other) / PAGE_SIZE == one.max(other).saturating_add(FRAME_HEADER) / PAGE_SIZE
}

/// `None` for a frame that is returning, or half built.
fn running_offset(code: &Code, layout: &Layout, instruction: u64) -> Option<u64> {
    offset_in(code, layout, instruction).filter(|&offset| !code.returns_at(offset))
}

fn offset_in(code: &Code, layout: &Layout, instruction: u64) -> Option<u64> {
    let offset = match layout.bytecode {
        Bytecode::Apart(_) => instruction.checked_mul(2)?,
        // Before its first instruction, a frame points just before the bytecode.
        Bytecode::Inline(_) if instruction.wrapping_add(2) == code.bytecode.start => 0,
        Bytecode::Inline(_) => instruction.checked_sub(code.bytecode.start)?,
    };
    if offset < code.bytecode.end - code.bytecode.start {
        Some(offset)
    } else {
        None
    }
}

/// One pass over the list. The outermost frame comes first.
fn walk(memory: &dyn Memory, layout: &Layout, thread_state: u64) -> Option<Vec<RawFrame>> {
    let mut pages = Pages::new(memory);
    let mut address = match layout.top_frame {
        TopFrame::InThread(offset) => pages.word(thread_state, offset)?,
        TopFrame::InCFrame { c_frame, frame } => {
            let c_frame = pages.word(thread_state, c_frame)?;
            pages.word(c_frame, frame)?
        }
    };
    let mut addresses = Vec::new();
    while address != 0 {
        if addresses.len() == MOST_FRAMES {
            return None;
        }
        addresses.push(address);
        address = pages.word(address, layout.frame_previous)?;
    }

    let mut c_frames = match layout.entries {
        Entries::CFrames {
            first, previous, ..
        } => {
            let first = pages.word(thread_state, first)?;
            c_frames(&mut pages, first, previous)?
        }
        Entries::ShimFrames { .. } => Vec::new(),
    };
    let mut frames = Vec::with_capacity(addresses.len());
    let mut anchor = None;
    for address in addresses.into_iter().rev() {
        match layout.entries {
            Entries::ShimFrames { owner } => {
                if pages.byte(address, owner)? >= SHIM_OWNER {
                    anchor = Some(address);
                    continue;
                }
            }
            Entries::CFrames {
                is_entry: Some(flag),
                ..
            } => {
                if pages.byte(address, flag)? != 0 {
                    anchor = c_frames.pop();
                }
            }
            Entries::CFrames { is_entry: None, .. } => anchor = c_frames.pop(),
        }
        let Some(anchor) = anchor else {
            break;
        };
        let instruction = match layout.bytecode {
            Bytecode::Apart(_) => pages.i32(address, layout.frame_instruction)?.max(0) as u64,
            Bytecode::Inline(_) => pages.word(address, layout.frame_instruction)?,
        };
        let code = pages.word(address, layout.frame_code)? & !REFERENCE_FLAGS;
        let owner = layout.frame_owner();
        let is_executing = match layout.frame_stack_top {
            Some(offset) => pages.i32(address, offset)? < 0,
            None => false,
        };
        frames.push(RawFrame {
            address,
            previous: pages.word(address, layout.frame_previous)?,
            code,
            instruction,
            anchor,
            is_in_generator: owner.and_then(|it| pages.byte(address, it)) == Some(GENERATOR_OWNER),
            is_executing,
        });
    }
    Some(frames)
}

/// The `CFrame`s on the C stack, the innermost first. The list's last one is not on the stack.
fn c_frames(pages: &mut Pages, first: u64, previous: u64) -> Option<Vec<u64>> {
    let mut addresses = Vec::new();
    let mut address = first;
    while addresses.len() < MOST_FRAMES {
        let next = pages.word(address, previous)?;
        if next == 0 {
            return Some(addresses);
        }
        addresses.push(address);
        address = next;
    }
    None
}
