//! Where each version of CPython keeps what a stack is made of.

use crate::memory::Structure;
use crate::{AttachError, Exports, Memory};

/// Fields that no version has moved.
pub(super) const OBJECT_TYPE: u64 = 8;
pub(super) const OBJECT_LENGTH: u64 = 16;
pub(super) const BYTES_DATA: u64 = 32;
pub(super) const STRING_STATE: u64 = 32;

/// Offsets, in bytes.
#[derive(Clone, Debug)]
pub(super) struct Layout {
    pub first_interpreter: u64,
    pub next_interpreter: u64,
    pub first_thread: u64,
    pub next_thread: u64,
    pub top_frame: TopFrame,
    pub entries: Entries,
    pub frame_previous: u64,
    pub frame_code: u64,
    pub frame_instruction: u64,
    /// It is negative unless the frame has yet to start, or waits for a call that the same call of
    /// the evaluation function runs. 3.14 has none, and wipes the frames that it pops.
    pub frame_stack_top: Option<u64>,
    pub code_file: u64,
    pub code_name: u64,
    pub code_first_line: u64,
    pub code_line_table: u64,
    pub bytecode: Bytecode,
    /// The size of the header of an ASCII string.
    pub ascii_header: u64,
    /// The size of the header of any other string.
    pub unicode_header: u64,
    /// The instructions that pop their frame.
    pub return_opcodes: &'static [u8],
}

/// The way from a thread's state to its innermost frame.
#[derive(Clone, Copy, Debug)]
pub(super) enum TopFrame {
    InThread(u64),
    InCFrame { c_frame: u64, frame: u64 },
}

/// What each call of the evaluation function leaves on the C stack.
#[derive(Clone, Copy, Debug)]
pub(super) enum Entries {
    /// A list of `CFrame`s, from the thread's state on. Without `is_entry`, which marks the first
    /// frame of a call, each frame has a call of its own.
    CFrames {
        first: u64,
        previous: u64,
        is_entry: Option<u64>,
    },
    /// A frame without a function, in the list of frames.
    ShimFrames { owner: u64 },
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Bytecode {
    /// A `bytes` object. Frames hold an index into it, and lines are in the format of 3.10.
    Apart(u64),
    /// The end of the code object. Frames hold a pointer into it.
    Inline(u64),
}

const PYTHON_3_10: Layout = Layout {
    first_interpreter: 32,
    next_interpreter: 0,
    first_thread: 8,
    next_thread: 8,
    top_frame: TopFrame::InThread(24),
    entries: Entries::CFrames {
        first: 48,
        previous: 8,
        is_entry: None,
    },
    frame_previous: 24,
    frame_code: 32,
    frame_instruction: 96,
    frame_stack_top: None,
    code_file: 104,
    code_name: 112,
    code_first_line: 40,
    code_line_table: 120,
    bytecode: Bytecode::Apart(48),
    ascii_header: 48,
    unicode_header: 72,
    // A frame that is popped loses its link to its caller, which shows without the instruction.
    return_opcodes: &[],
};

const PYTHON_3_11: Layout = Layout {
    first_interpreter: 40,
    first_thread: 16,
    top_frame: TopFrame::InCFrame {
        c_frame: 56,
        frame: 8,
    },
    entries: Entries::CFrames {
        first: 56,
        previous: 16,
        is_entry: Some(68),
    },
    frame_previous: 48,
    frame_instruction: 56,
    frame_stack_top: Some(64),
    code_file: 112,
    code_name: 128,
    code_first_line: 72,
    code_line_table: 136,
    bytecode: Bytecode::Inline(184),
    return_opcodes: &[75, 83],
    ..PYTHON_3_10
};

const PYTHON_3_12: Layout = Layout {
    first_thread: 72,
    top_frame: TopFrame::InCFrame {
        c_frame: 56,
        frame: 0,
    },
    entries: Entries::ShimFrames { owner: 70 },
    frame_previous: 8,
    frame_code: 0,
    code_first_line: 68,
    bytecode: Bytecode::Inline(192),
    ascii_header: 40,
    unicode_header: 56,
    return_opcodes: &[75, 83, 121],
    ..PYTHON_3_11
};

/// From 3.13 on, the runtime's state starts with a table of offsets. The table's own layout differs
/// between versions: these are the places of its parts.
struct PublishedTable {
    thread: u64,
    frame: u64,
    code: u64,
    /// Not in the table.
    frame_stack_top: Option<u64>,
    return_opcodes: &'static [u8],
}

const TABLE_3_13: PublishedTable = PublishedTable {
    thread: 152,
    frame: 224,
    code: 272,
    frame_stack_top: Some(64),
    return_opcodes: &[35, 36, 103],
};
const TABLE_3_14: PublishedTable = PublishedTable {
    thread: 176,
    frame: 248,
    code: 312,
    frame_stack_top: None,
    return_opcodes: &[34, 35],
};

impl Layout {
    /// Whether each Python frame has a call of the evaluation function to itself.
    pub fn has_call_for_each_frame(&self) -> bool {
        matches!(self.entries, Entries::CFrames { is_entry: None, .. })
    }

    /// The field that says whether a frame lies in a generator, on the thread's stack of frames or
    /// on the C stack.
    pub fn frame_owner(&self) -> Option<u64> {
        match self.entries {
            Entries::ShimFrames { owner } => Some(owner),
            Entries::CFrames { is_entry, .. } => Some(is_entry? + 1),
        }
    }

    /// `runtime` is the address of `_PyRuntime`.
    pub fn find(
        memory: &dyn Memory,
        exports: &dyn Exports,
        runtime: u64,
    ) -> Result<Layout, AttachError> {
        // 3.11 is the first to export its version, and 3.10 the first with this function.
        let Some(version) = exports.find("Py_Version") else {
            return match exports.find("Py_NewRef") {
                Some(_) => Ok(PYTHON_3_10),
                None => Err(AttachError::PythonVersion("3.9 or older".into())),
            };
        };
        let version = memory
            .u32(version.start, 0)
            .ok_or(AttachError::Unreadable)?;
        let [major, minor, _, release] = version.to_be_bytes();
        const FIRST_CANDIDATE: u8 = 0xc0;
        if release < FIRST_CANDIDATE {
            return Err(AttachError::PythonVersion(format!(
                "a preview of {major}.{minor}"
            )));
        }
        match (major, minor) {
            (3, 11) => Ok(PYTHON_3_11),
            (3, 12) => Ok(PYTHON_3_12),
            (3, 13) => TABLE_3_13.read(memory, runtime),
            (3, 14) => TABLE_3_14.read(memory, runtime),
            _ => Err(AttachError::PythonVersion(format!("{major}.{minor}"))),
        }
    }
}

impl PublishedTable {
    fn read(&self, memory: &dyn Memory, runtime: u64) -> Result<Layout, AttachError> {
        const FREE_THREADED: u64 = 16;
        let table = memory
            .structure(runtime, 512)
            .ok_or(AttachError::Unreadable)?;
        if !table.bytes.starts_with(b"xdebugpy") {
            return Err(AttachError::Undescribed("its offsets"));
        }
        if table.word(FREE_THREADED) != Some(0) {
            return Err(AttachError::FreeThreaded);
        }
        self.layout(&table).ok_or(AttachError::Unreadable)
    }

    fn layout(&self, table: &Structure) -> Option<Layout> {
        Some(Layout {
            first_interpreter: table.word(40)?,
            next_interpreter: table.word(64)?,
            first_thread: table.word(72)?,
            next_thread: table.word(self.thread + 16)?,
            top_frame: TopFrame::InThread(table.word(self.thread + 32)?),
            entries: Entries::ShimFrames {
                owner: table.word(self.frame + 40)?,
            },
            frame_previous: table.word(self.frame + 8)?,
            frame_code: table.word(self.frame + 16)?,
            frame_instruction: table.word(self.frame + 24)?,
            frame_stack_top: self.frame_stack_top,
            code_file: table.word(self.code + 8)?,
            code_name: table.word(self.code + 24)?,
            code_line_table: table.word(self.code + 32)?,
            code_first_line: table.word(self.code + 40)?,
            bytecode: Bytecode::Inline(table.word(self.code + 72)?),
            return_opcodes: self.return_opcodes,
            ..PYTHON_3_12
        })
    }
}
