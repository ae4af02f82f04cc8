//! The table that a Go program keeps of its own functions, for what its symbols and DWARF do not
//! give.

use base::LinkAddress;
use objfile::SourceFrame;
use objfile::dwarf::DebugInfo;
use objfile::go::GoTable;

use super::FileObject;
use crate::code::Position;
use crate::object::Contents;
use crate::trail::Need;

impl FileObject {
    pub(super) fn go_table(&self) -> Option<&GoTable> {
        self.go_table.get_or_init(|| self.load_go_table()).as_ref()
    }

    fn load_go_table(&self) -> Option<GoTable> {
        let binary = self.binary()?;
        match GoTable::find(&binary.elf) {
            Ok(None) => None,
            Ok(table) => {
                // The trail then shows the binary as a source of lines, though it has no DWARF.
                self.binary_for(Need::Lines);
                table
            }
            Err(error) => {
                self.log.note_loss(error.to_string());
                None
            }
        }
    }

    pub(super) fn frames_from_dwarf_or_go(
        &self,
        position: Position,
        ask_dwarf: fn(&DebugInfo, LinkAddress) -> Vec<SourceFrame>,
    ) -> Vec<SourceFrame> {
        if let Some((info, address)) = self.lines_at(position) {
            let frames = ask_dwarf(info, address);
            if !frames.is_empty() {
                return frames;
            }
        }
        match (self.go_table(), self.link_address(position)) {
            (Some(table), Some(address)) => table.frames(address),
            _ => Vec::new(),
        }
    }
}
