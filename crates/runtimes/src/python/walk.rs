//! Following a running thread's list of frames, without believing a list that was changing.

use std::sync::Arc;

use super::code::{Code, Codes};
use super::layout::{Bytecode, Entries, Layout, TopFrame};
use crate::Memory;
use crate::memory::Pages;

/// The frames of one stack. Python's own limit is 1,000 by default.
const MOST_FRAMES: usize = 4096;
const MOST_THREADS: usize = 16 << 10;
/// Owners from this one on mark a frame that lies on the C stack.
const SHIM_OWNER: u8 = 3;

pub(super) struct PythonFrame {
    pub address: u64,
    pub code: Arc<Code>,
    /// Of its current instruction, in bytes.
    pub offset: u64,
    /// An address in the native frame of the call of the evaluation function that runs it.
    pub anchor: u64,
}

#[derive(Clone, Copy)]
struct RawFrame {
    address: u64,
    code: u64,
    instruction: u64,
    anchor: u64,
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
/// The list is read twice, and only the outer part on which both reads agree is kept. The chain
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
    let mut frames = Vec::with_capacity(first.len());
    for (frame, again) in first.iter().zip(&second) {
        if frame.address != again.address || frame.code != again.code {
            break;
        }
        let Some(code) = codes.get(memory, layout, frame.code) else {
            break;
        };
        let Some(offset) = offset_in(&code, layout, frame.instruction) else {
            break;
        };
        let offset_again = offset_in(&code, layout, again.instruction);
        if code.returns_at(offset) || offset_again.is_none_or(|offset| code.returns_at(offset)) {
            break;
        }
        frames.push(PythonFrame {
            address: frame.address,
            code,
            offset,
            anchor: frame.anchor,
        });
        // A frame that has moved on was not waiting for the frames above it.
        if frame.instruction != again.instruction {
            break;
        }
    }
    Some(frames)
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
        // From 3.14 on, the low bits of a reference are flags.
        let code = pages.word(address, layout.frame_code)? & !3;
        frames.push(RawFrame {
            address,
            code,
            instruction,
            anchor,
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
