//! Reading a kcore, live or saved.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use objfile::kcore::{HEADER_LEN, Kcore};

use crate::host::Host;
use crate::trail::Refusal;

/// More than the code of any kernel.
const MAX_READ: u64 = 256 << 20;

pub(super) struct KcoreFile {
    pub headers: Kcore,
    pub path: PathBuf,
    file: File,
}

impl KcoreFile {
    pub fn open(host: &dyn Host, path: &Path) -> Result<KcoreFile, Refusal> {
        let file = host.open(path)?;
        let mut start = Vec::new();
        (&file).take(HEADER_LEN as u64).read_to_end(&mut start)?;
        Ok(KcoreFile {
            headers: Kcore::parse(start)?,
            path: path.to_owned(),
            file,
        })
    }

    pub fn read(&self, addresses: &Range<u64>) -> io::Result<Vec<u8>> {
        let Range { start, end } = *addresses;
        if let Some(len @ ..=MAX_READ) = end.checked_sub(start)
            && let Some(offset) = self.headers.offset_of(addresses)
        {
            let mut bytes = vec![0; len as usize];
            self.file.read_exact_at(&mut bytes, offset)?;
            return Ok(bytes);
        }
        Err(io::Error::other(format!(
            "it does not hold {start:#x} to {end:#x}"
        )))
    }
}
