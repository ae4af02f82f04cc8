//! Unwinding through the code that HotSpot generates, on x86-64.
//!
//! The frames are in the sample's copy of the stack. The process is asked only about its code,
//! which changes seldom: the size of each compiled method's frame, its inlined calls, and the names
//! of methods. A step counts only if it leads to an address that a call can return to.

mod blob;
mod code_cache;
mod layout;
mod method;
mod numbers;
mod x86;

use std::ops::Range;
use std::sync::Arc;

use hashbrown::HashMap;

use crate::{AttachError, Exports, Frame, Function, Memory, StackCopy};
use blob::{Blob, BlobKind, Compiled};
use code_cache::CodeCache;
use layout::Layout;
use method::Methods;
use x86::{Instructions, Shape};

/// In nanoseconds: how long what was read about a blob or a method is used without another look.
/// Code is freed only after it has left every stack and a collection has run.
const RECHECK_AFTER: u64 = 50_000_000;
/// For each process. Past this, all are read anew.
const MOST_SITES: usize = 32 << 10;

/// The name of the library that holds the JVM.
pub const LIBRARY: &[u8] = b"libjvm.so";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Registers {
    pub pc: u64,
    pub sp: u64,
    /// rbp, which compiled code uses as it likes.
    pub fp: u64,
    /// Only a frame that was interrupted has these, and not one that made a call.
    pub scratch: Option<Scratch>,
}

/// The interpreter's registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scratch {
    /// While a frame is built: the return address.
    pub rax: u64,
    /// While a frame is built: the method.
    pub rbx: u64,
    /// The bytecode pointer, or while a frame is built, the caller's stack pointer.
    pub r13: u64,
}

/// Why there is no caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StepError {
    /// The frame reaches past the end of the copy.
    StackExhausted,
    /// The frame is half built, or its code is gone.
    Unreadable,
    /// A virtual thread that is resumed gets its frames back from the heap as it returns to them.
    CallersOnHeap,
}

/// The JVM of one process.
pub struct Vm {
    layout: Layout,
    code_cache: CodeCache,
    methods: Methods,
    interpreter: Range<u64>,
    /// Where Java code returns to when native code has called it.
    call_stub_return: u64,
    call_stub: Arc<Function>,
    /// Stands for a frame whose method could not be read.
    unreadable: Arc<Function>,
    sites: HashMap<u64, Site>,
}

/// What is known about one address in a blob.
struct Site {
    blob: Arc<Blob>,
    instructions: Instructions,
    /// For the address as a return address, and as that of an interrupted instruction.
    frames: [Option<Vec<Frame>>; 2],
}

impl Site {
    /// Whether it is what the last frame that a virtual thread has got back returns to.
    fn is_return_barrier(&self) -> bool {
        let BlobKind::Stub(stub) = &self.blob.kind else {
            return false;
        };
        stub.name.contains("continuation") && !self.instructions.follow_a_call()
    }
}

/// What a step is given.
pub struct Sample<'a> {
    pub memory: &'a dyn Memory,
    pub stack: StackCopy<'a>,
    /// In nanoseconds.
    pub time: u64,
}

impl Vm {
    /// Fails with [`AttachError::Unreadable`] until the JVM has made its interpreter.
    pub fn attach(memory: &dyn Memory, exports: &dyn Exports) -> Result<Vm, AttachError> {
        let layout = Layout::read(memory, exports)?;
        Vm::read(memory, layout).ok_or(AttachError::Unreadable)
    }

    fn read(memory: &dyn Memory, layout: Layout) -> Option<Vm> {
        let fields = &layout.interpreter;
        let queue = memory.word(fields.queue_address, 0)?;
        let start = memory.word(queue, fields.buffer)?;
        let length = memory.u32(queue, fields.buffer_length)?;
        Some(Vm {
            code_cache: CodeCache::read(memory, &layout.heaps)?,
            methods: Methods::default(),
            interpreter: start..start.checked_add(length.into())?,
            call_stub_return: memory.word(fields.call_stub_return_address, 0)?,
            call_stub: Arc::new(Function {
                name: "call_stub".into(),
                file: String::new(),
            }),
            unreadable: Arc::new(Function {
                name: "[unreadable Java frame]".into(),
                file: String::new(),
            }),
            sites: HashMap::new(),
            layout,
        })
    }

    /// Whether the address is in generated code.
    pub fn owns(&self, address: u64) -> bool {
        self.code_cache.contains(address)
    }

    /// Appends the methods of one frame, the innermost first, and gives its caller's registers.
    /// The methods may be known although the caller is not.
    pub fn step(
        &mut self,
        sample: &Sample,
        frame: &Registers,
        frames: &mut Vec<Frame>,
    ) -> Result<Registers, StepError> {
        if frame.pc == self.call_stub_return {
            frames.push(Frame {
                function: self.call_stub.clone(),
                line: None,
            });
            return Shape::FramePointer
                .caller(frame, &sample.stack)
                .ok_or(StepError::StackExhausted);
        }
        let known = frames.len();
        let caller = if self.interpreter.contains(&frame.pc) {
            self.step_interpreted(sample, frame, frames)
        } else {
            self.step_blob(sample, frame, frames)
        };
        if frames.len() == known {
            frames.push(Frame {
                function: self.unreadable.clone(),
                line: None,
            });
        }
        match caller {
            Some(caller) if self.is_return_barrier(caller.pc) => Err(StepError::CallersOnHeap),
            Some(caller) => Ok(caller),
            // The copy of a whole stack also holds the frames that started the thread.
            None if sample.stack.end().saturating_sub(frame.sp) < 512 => {
                Err(StepError::StackExhausted)
            }
            None => Err(StepError::Unreadable),
        }
    }

    fn step_interpreted(
        &mut self,
        sample: &Sample,
        frame: &Registers,
        frames: &mut Vec<Frame>,
    ) -> Option<Registers> {
        let stack = &sample.stack;
        if let Some(scratch) = frame.scratch
            && !is_interpreted_frame_built(frame, stack)
        {
            return self.step_entering(sample, frame, scratch, frames);
        }
        let method = stack.word(frame.fp.checked_sub(x86::METHOD)?)?;
        let method = self
            .methods
            .get(sample.memory, &self.layout, method, sample.time)?;
        // The frame's copy of the bytecode pointer is up to date only during a call.
        let pointer = match frame.scratch {
            Some(scratch) if method.bytecode.contains(&scratch.r13) => scratch.r13,
            _ => stack.word(frame.fp.checked_sub(x86::BYTECODE_POINTER)?)?,
        };
        let index = if method.bytecode.contains(&pointer) {
            Some((pointer - method.bytecode.start) as u32)
        } else {
            None
        };
        frames.push(method.frame(index));

        // The interpreter extends its caller's frame, and notes where that had ended.
        let sp = stack.word(frame.fp - x86::SENDER_SP)?;
        let caller = Registers {
            sp,
            ..Shape::FramePointer.caller(frame, stack)?
        };
        self.checked(sample, frame, caller)
    }

    /// A step from the instructions that build an interpreted frame.
    fn step_entering(
        &mut self,
        sample: &Sample,
        frame: &Registers,
        scratch: Scratch,
        frames: &mut Vec<Frame>,
    ) -> Option<Registers> {
        if let Some(method) =
            self.methods
                .get(sample.memory, &self.layout, scratch.rbx, sample.time)
        {
            frames.push(method.frame(Some(0)));
        }
        let stack = &sample.stack;
        if frame.fp.wrapping_sub(frame.sp) < x86::BYTECODE_POINTER {
            let sp = stack
                .word(frame.fp.checked_sub(x86::SENDER_SP)?)
                .unwrap_or(scratch.r13);
            let caller = Registers {
                sp,
                ..Shape::FramePointer.caller(frame, stack)?
            };
            return self.checked(sample, frame, caller);
        }
        for pc in [
            stack.word(frame.sp)?,
            scratch.rax,
            stack.word(frame.sp.checked_add(8)?)?,
        ] {
            let caller = Registers {
                pc,
                sp: scratch.r13,
                fp: frame.fp,
                scratch: None,
            };
            if caller.sp < stack.end() && self.checked(sample, frame, caller).is_some() {
                return Some(caller);
            }
        }
        None
    }

    fn step_blob(
        &mut self,
        sample: &Sample,
        frame: &Registers,
        frames: &mut Vec<Frame>,
    ) -> Option<Registers> {
        let site = self.site(sample, frame.pc)?;
        let instructions = site.instructions;
        let blob = site.blob.clone();
        let is_interrupted = frame.scratch.is_some();
        let sized = Shape::Sized(blob.frame_size);

        let shapes: &[Shape] = match &blob.kind {
            BlobKind::Compiled(compiled) => {
                let mut pc = frame.pc;
                if pc == compiled.deopt_handler && !is_interrupted {
                    pc = sample
                        .stack
                        .word(frame.sp.checked_add(compiled.original_pc_offset)?)?;
                }
                self.push_compiled(sample, compiled, pc, is_interrupted, frames)?;
                if !is_interrupted {
                    &[sized]
                } else if compiled.body.contains(&pc) && pc != compiled.body.start {
                    &[instructions.interrupted_shape(blob.frame_size), Shape::Bare]
                } else {
                    &[Shape::Bare, sized]
                }
            }
            BlobKind::Stub(function) => {
                frames.push(Frame {
                    function: function.clone(),
                    line: None,
                });
                if is_interrupted && is_called_by_native_code(&function.name) {
                    return native_caller(sample, frame);
                }
                match (is_interrupted, blob.frame_size) {
                    (true, 0) => &[
                        Shape::Bare,
                        Shape::Pushed,
                        Shape::EntryBarrier,
                        Shape::FramePointer,
                    ],
                    (true, _) => &[Shape::Bare, sized, Shape::FramePointer],
                    (false, 0) => &[Shape::EntryBarrier, Shape::FramePointer],
                    (false, _) => &[sized, Shape::FramePointer],
                }
            }
        };
        for shape in shapes {
            if let Some(caller) = shape.caller(frame, &sample.stack)
                && self.checked(sample, frame, caller).is_some()
            {
                return Some(caller);
            }
        }
        None
    }

    /// Appends the methods that are inlined at `pc`, and then the compiled one.
    fn push_compiled(
        &mut self,
        sample: &Sample,
        compiled: &Compiled,
        pc: u64,
        is_interrupted: bool,
        frames: &mut Vec<Frame>,
    ) -> Option<()> {
        let slot = usize::from(is_interrupted);
        let site = self.site(sample, pc)?;
        if let Some(known) = &site.frames[slot] {
            frames.extend_from_slice(known);
            return Some(());
        }
        let is_outside_frame = !matches!(site.instructions.interrupted_shape(0), Shape::Sized(_));
        let scope = if !is_interrupted {
            compiled
                .scope_of_call(pc)
                .or_else(|| compiled.scope_after(pc))
        } else if compiled.body.contains(&pc) && !is_outside_frame {
            compiled.scope_after(pc)
        } else {
            None
        };
        let scopes = match scope {
            Some(scope) => compiled.scopes(sample.memory, scope, self.layout.numbers_avoid_zero)?,
            None => vec![blob::Scope {
                method: compiled.method,
                index: None,
            }],
        };
        let mut found = Vec::new();
        for scope in scopes {
            let method =
                self.methods
                    .get(sample.memory, &self.layout, scope.method, sample.time)?;
            found.push(method.frame(scope.index));
        }
        frames.extend_from_slice(&found);
        self.sites.get_mut(&pc)?.frames[slot] = Some(found);
        Some(())
    }

    /// `caller`, if it can be the caller of `frame`. Only Java code and the call stub call Java code.
    fn checked(
        &mut self,
        sample: &Sample,
        frame: &Registers,
        caller: Registers,
    ) -> Option<Registers> {
        if caller.sp < frame.sp || caller.sp == frame.sp && frame.scratch.is_none() {
            return None;
        }
        if caller.pc == self.call_stub_return || self.interpreter.contains(&caller.pc) {
            return Some(caller);
        }
        let site = self.site(sample, caller.pc)?;
        let is_described = match &site.blob.kind {
            BlobKind::Compiled(compiled) => {
                caller.pc == compiled.deopt_handler || compiled.scope_of_call(caller.pc).is_some()
            }
            BlobKind::Stub(_) => site.is_return_barrier(),
        };
        if is_described || site.instructions.follow_a_call() {
            Some(caller)
        } else {
            None
        }
    }

    fn is_return_barrier(&self, pc: u64) -> bool {
        self.sites.get(&pc).is_some_and(Site::is_return_barrier)
    }

    fn site(&mut self, sample: &Sample, pc: u64) -> Option<&Site> {
        let blob = self
            .code_cache
            .blob(sample.memory, &self.layout, pc, sample.time)?;
        if self
            .sites
            .get(&pc)
            .is_none_or(|site| !Arc::ptr_eq(&site.blob, &blob))
        {
            let instructions = Instructions::read(sample.memory, pc)?;
            if self.sites.len() >= MOST_SITES {
                self.sites.clear();
            }
            self.sites.insert(
                pc,
                Site {
                    blob,
                    instructions,
                    frames: [None, None],
                },
            );
        }
        self.sites.get(&pc)
    }
}

/// These stubs have no frame.
fn is_called_by_native_code(stub: &str) -> bool {
    stub.starts_with("flush_icache") || stub.starts_with("jni_fast_Get")
}

fn native_caller(sample: &Sample, frame: &Registers) -> Option<Registers> {
    let caller = Shape::Bare.caller(frame, &sample.stack)?;
    let instructions = Instructions::read(sample.memory, caller.pc)?;
    instructions.follow_a_call().then_some(caller)
}

/// Whether rbp points at the frame of the interpreted method that was interrupted. A frame that is
/// in a call has noted its stack pointer, and has cleared that note when the call has returned.
fn is_interpreted_frame_built(frame: &Registers, stack: &StackCopy) -> bool {
    let Some(lowest_slot) = frame.fp.checked_sub(x86::BYTECODE_POINTER) else {
        return false;
    };
    if lowest_slot < frame.sp {
        return false;
    }
    match stack.word(frame.fp - x86::LAST_SP) {
        None => false,
        Some(0) => true,
        // Just before and after a call the note is there, and the stack pointer is near it.
        Some(noted) => noted.abs_diff(frame.sp) <= 16,
    }
}
