//! The layout of HotSpot's structures, from the tables in which the JVM describes itself.

use hashbrown::HashMap;

use crate::memory::Pages;
use crate::{AttachError, Exports, Memory};

const VERSIONS: [u32; 3] = [17, 21, 25];
/// In each table. The largest has about 900.
const MOST_ENTRIES: u64 = 8192;

/// Offsets and sizes in bytes, and the addresses of static fields.
#[derive(Clone, Debug)]
pub(super) struct Layout {
    pub heaps: HeapLayout,
    pub blob: BlobLayout,
    pub method: MethodLayout,
    pub interpreter: InterpreterLayout,
    /// From 20 on, packed numbers avoid the byte zero.
    pub numbers_avoid_zero: bool,
}

#[derive(Clone, Debug)]
pub(super) struct HeapLayout {
    pub list_address: u64,
    pub list_length: u64,
    pub list_data: u64,
    pub memory: u64,
    pub segment_map: u64,
    pub segment_shift: u64,
    pub space_start: u64,
    pub space_end: u64,
    pub block_used: u64,
    pub block_size: u64,
}

#[derive(Clone, Debug)]
pub(super) struct BlobLayout {
    pub name: u64,
    pub size: u64,
    pub frame_size: u64,
    pub nmethod_size: u64,
    pub method: u64,
    pub compile_id: u64,
    pub stubs_offset: u64,
    pub original_pc_offset: u64,
    pub pcs_offset: u64,
    pub pc_size: u64,
    pub parts: BlobParts,
}

/// Where a compiled method keeps its code and its debug information.
#[derive(Clone, Debug)]
pub(super) enum BlobParts {
    /// Up to 21: all is in the code cache.
    Together {
        code_begin: u64,
        verified_entry: u64,
        deopt_handler: u64,
        scopes_begin: u64,
        pcs_end_offset: u64,
        metadata_offset: u64,
    },
    /// From 25: what is not code lies in two allocations of its own.
    Apart {
        code_offset: u64,
        verified_entry_offset: u64,
        deopt_handler_offset: u64,
        immutable_data: u64,
        scopes_offset: u64,
        mutable_data: u64,
        relocation_size: u64,
    },
}

#[derive(Clone, Debug)]
pub(super) struct MethodLayout {
    pub const_method: u64,
    pub const_method_size: u64,
    pub total_words: u64,
    pub flags: u64,
    pub code_size: u64,
    pub name_index: u64,
    pub signature_index: u64,
    pub pool: u64,
    pub pool_size: u64,
    pub pool_holder: u64,
    pub source_file_index: u64,
    pub class_name: u64,
    pub symbol_length: u64,
    pub symbol_body: u64,
}

#[derive(Clone, Debug)]
pub(super) struct InterpreterLayout {
    pub queue_address: u64,
    pub buffer: u64,
    pub buffer_length: u64,
    pub call_stub_return_address: u64,
}

impl Layout {
    pub fn read(memory: &dyn Memory, exports: &dyn Exports) -> Result<Layout, AttachError> {
        let tables = Tables::read(memory, exports).ok_or(AttachError::Unreadable)?;
        let version = tables.get("Abstract_VM_Version::_vm_major_version")?;
        let version = memory.u32(version, 0).ok_or(AttachError::Unreadable)?;
        if version == 0 {
            return Err(AttachError::Unreadable);
        }
        if !VERSIONS.contains(&version) {
            return Err(AttachError::HotSpotVersion(version));
        }
        Ok(Layout {
            heaps: tables.heap_layout()?,
            blob: tables.blob_layout(version)?,
            method: tables.method_layout(version)?,
            interpreter: InterpreterLayout {
                queue_address: tables.get("AbstractInterpreter::_code")?,
                buffer: tables.get("StubQueue::_stub_buffer")?,
                buffer_length: tables.get("StubQueue::_buffer_limit")?,
                call_stub_return_address: tables.get("StubRoutines::_call_stub_return_address")?,
            },
            numbers_avoid_zero: version >= 20,
        })
    }
}

/// `Type::field` gives an offset, or the address of a static field. `Type` gives a size.
struct Tables(HashMap<String, u64>);

impl Tables {
    fn read(memory: &dyn Memory, exports: &dyn Exports) -> Option<Tables> {
        let mut pages = Pages::new(memory);
        let mut entries = HashMap::new();

        let fields = exported(memory, exports, "gHotSpotVMStructs")?;
        let stride = exported(memory, exports, "gHotSpotVMStructEntryArrayStride")?;
        let type_name = exported(memory, exports, "gHotSpotVMStructEntryTypeNameOffset")?;
        let field_name = exported(memory, exports, "gHotSpotVMStructEntryFieldNameOffset")?;
        let is_static = exported(memory, exports, "gHotSpotVMStructEntryIsStaticOffset")?;
        let offset = exported(memory, exports, "gHotSpotVMStructEntryOffsetOffset")?;
        let address = exported(memory, exports, "gHotSpotVMStructEntryAddressOffset")?;
        for index in 0..MOST_ENTRIES {
            let entry = fields.checked_add(index.checked_mul(stride)?)?;
            let type_name = pages.word(entry, type_name)?;
            if type_name == 0 {
                break;
            }
            let field_name = pages.word(entry, field_name)?;
            let name = format!("{}::{}", pages.text(type_name)?, pages.text(field_name)?);
            let place = if pages.i32(entry, is_static)? != 0 {
                address
            } else {
                offset
            };
            entries.insert(name, pages.word(entry, place)?);
        }

        let types = exported(memory, exports, "gHotSpotVMTypes")?;
        let stride = exported(memory, exports, "gHotSpotVMTypeEntryArrayStride")?;
        let type_name = exported(memory, exports, "gHotSpotVMTypeEntryTypeNameOffset")?;
        let size = exported(memory, exports, "gHotSpotVMTypeEntrySizeOffset")?;
        for index in 0..MOST_ENTRIES {
            let entry = types.checked_add(index.checked_mul(stride)?)?;
            let type_name = pages.word(entry, type_name)?;
            if type_name == 0 {
                break;
            }
            entries.insert(pages.text(type_name)?, pages.word(entry, size)?);
        }
        // The library's constructors fill the tables, and may not have run yet.
        if entries.is_empty() {
            None
        } else {
            Some(Tables(entries))
        }
    }

    fn get(&self, name: &'static str) -> Result<u64, AttachError> {
        self.0
            .get(name)
            .copied()
            .ok_or(AttachError::Undescribed(name))
    }

    fn heap_layout(&self) -> Result<HeapLayout, AttachError> {
        Ok(HeapLayout {
            list_address: self.get("CodeCache::_heaps")?,
            list_length: self.get("GrowableArrayBase::_len")?,
            list_data: self.get("GrowableArray<int>::_data")?,
            memory: self.get("CodeHeap::_memory")?,
            segment_map: self.get("CodeHeap::_segmap")?,
            segment_shift: self.get("CodeHeap::_log2_segment_size")?,
            space_start: self.get("VirtualSpace::_low_boundary")?,
            space_end: self.get("VirtualSpace::_high_boundary")?,
            block_used: self.get("HeapBlock::Header::_used")?,
            block_size: self.get("HeapBlock")?,
        })
    }

    fn blob_layout(&self, version: u32) -> Result<BlobLayout, AttachError> {
        let is_together = version <= 21;
        let parts = if is_together {
            BlobParts::Together {
                code_begin: self.get("CodeBlob::_code_begin")?,
                verified_entry: self.get("nmethod::_verified_entry_point")?,
                deopt_handler: self.get("CompiledMethod::_deopt_handler_begin")?,
                scopes_begin: self.get("CompiledMethod::_scopes_data_begin")?,
                pcs_end_offset: self.get("nmethod::_dependencies_offset")?,
                metadata_offset: self.get("nmethod::_metadata_offset")?,
            }
        } else {
            BlobParts::Apart {
                code_offset: self.get("CodeBlob::_code_offset")?,
                verified_entry_offset: self.get("nmethod::_verified_entry_offset")?,
                deopt_handler_offset: self.get("nmethod::_deopt_handler_offset")?,
                immutable_data: self.get("nmethod::_immutable_data")?,
                scopes_offset: self.get("nmethod::_scopes_data_offset")?,
                mutable_data: self.get("CodeBlob::_mutable_data")?,
                relocation_size: self.get("CodeBlob::_relocation_size")?,
            }
        };
        let method = if is_together {
            "CompiledMethod::_method"
        } else {
            "nmethod::_method"
        };
        Ok(BlobLayout {
            name: self.get("CodeBlob::_name")?,
            size: self.get("CodeBlob::_size")?,
            frame_size: self.get("CodeBlob::_frame_size")?,
            nmethod_size: self.get("nmethod")?,
            method: self.get(method)?,
            compile_id: self.get("nmethod::_compile_id")?,
            stubs_offset: self.get("nmethod::_stub_offset")?,
            original_pc_offset: self.get("nmethod::_orig_pc_offset")?,
            pcs_offset: self.get("nmethod::_scopes_pcs_offset")?,
            pc_size: self.get("PcDesc")?,
            parts,
        })
    }

    fn method_layout(&self, version: u32) -> Result<MethodLayout, AttachError> {
        let flags = if version < 21 {
            "ConstMethod::_flags"
        } else {
            "ConstMethod::_flags._flags"
        };
        Ok(MethodLayout {
            const_method: self.get("Method::_constMethod")?,
            const_method_size: self.get("ConstMethod")?,
            total_words: self.get("ConstMethod::_constMethod_size")?,
            flags: self.get(flags)?,
            code_size: self.get("ConstMethod::_code_size")?,
            name_index: self.get("ConstMethod::_name_index")?,
            signature_index: self.get("ConstMethod::_signature_index")?,
            pool: self.get("ConstMethod::_constants")?,
            pool_size: self.get("ConstantPool")?,
            pool_holder: self.get("ConstantPool::_pool_holder")?,
            source_file_index: self.get("ConstantPool::_source_file_name_index")?,
            class_name: self.get("Klass::_name")?,
            symbol_length: self.get("Symbol::_length")?,
            symbol_body: self.get("Symbol::_body")?,
        })
    }
}

/// The value of an exported variable.
fn exported(memory: &dyn Memory, exports: &dyn Exports, name: &str) -> Option<u64> {
    memory.word(exports.find(name)?.start, 0)
}
