//! The package that holds a binary's debug file, where the system can tell.

use std::path::Path;

use base::text::until_nul;
use bstr::ByteSlice;
use objfile::elf::{Elf, notes};

use crate::host::Host;
use crate::map::base_name;

/// Has a file `PACKAGE[:ARCH].list` with the paths of each installed package.
const DPKG_LISTS: &str = "/var/lib/dpkg/info";
const PACKAGED_FOLDERS: [&str; 5] = ["/usr/", "/lib", "/bin/", "/sbin/", "/opt/"];

/// By dpkg's database. This reads a file for each package at worst, so it is only for a message
/// that will be shown.
pub(crate) fn debian_debug_package(host: &dyn Host, path: &[u8]) -> Option<String> {
    let is_packaged = |folder: &&str| path.starts_with(folder.as_bytes());
    PACKAGED_FOLDERS.into_iter().find(is_packaged)?;
    // Where /lib is a link into /usr, a list may have either path.
    let outside_usr = path.strip_prefix(b"/usr").unwrap_or(path);
    let ending = [outside_usr, b"\n"].concat();

    let mut lists = host.list(Path::new(DPKG_LISTS));
    lists.retain(|list| list.extension().is_some_and(|it| it == "list"));
    // Most packages are named much like their files.
    let start = &base_name(path)[..base_name(path).len().min(5)];
    lists.sort_by_cached_key(|list| !list.as_os_str().as_encoded_bytes().contains_str(start));

    for list in lists {
        let Ok(paths) = host.bytes(&list) else {
            continue;
        };
        for at in paths.find_iter(&ending) {
            let line_start = paths[..at].rfind_byte(b'\n').map_or(0, |end| end + 1);
            if matches!(&paths[line_start..at], b"" | b"/usr") {
                let package = list.file_stem()?.to_str()?.split(':').next()?;
                return Some(debug_package_of(package));
            }
        }
    }
    None
}

/// Debian's tools make a `-dbgsym` package for each one, unless its maintainers keep their own.
fn debug_package_of(package: &str) -> String {
    let family = package.split('-').next().unwrap_or(package);
    if package == "libc6" {
        "libc6-dbg".into()
    } else if family.starts_with("python3.") || family.starts_with("libpython3.") {
        format!("{family}-dbg")
    } else if let Some(rest) = package.strip_prefix("openjdk-") {
        format!("openjdk-{}-dbg", rest.split('-').next().unwrap_or(rest))
    } else {
        format!("{package}-dbgsym")
    }
}

/// By the note in which Fedora and its relatives name a binary's source package, as JSON.
pub(crate) fn rpm_debug_package(elf: &Elf) -> Option<String> {
    let section = elf.data_of(".note.package").ok()??;
    let note = notes(&section, elf.endian).find(|note| note.owner == b"FDO")?;
    let json = str::from_utf8(until_nul(note.content)).ok()?;
    if string_field(json, "type")? != "rpm" {
        return None;
    }
    let name = string_field(json, "name")?;
    let version = string_field(json, "version")?;
    Some(format!("the debuginfo of {name}-{version}"))
}

/// `None` also for a value that no package could have, since people paste it into a shell.
fn string_field<'a>(json: &'a str, name: &str) -> Option<&'a str> {
    let (_, rest) = json.split_once(&format!("\"{name}\":"))?;
    let (value, _) = rest.trim_start().strip_prefix('"')?.split_once('"')?;
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "+-._~^:".contains(letter);
    (value.len() < 200 && value.chars().all(is_plain)).then_some(value)
}
