//! Cgroups, and the systemd units and containers that their paths stand for.

use std::sync::Arc;

use base::text::printable;
use hashbrown::HashMap;

const UNIT_KINDS: [&str; 5] = [".service", ".scope", ".socket", ".mount", ".swap"];
/// The hexadecimal digits of a container's id, and how many of them `docker ps` shows.
const LONG_ID: usize = 64;
const SHORT_ID: usize = 12;

/// One for each path, however often a cgroup was made there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CgroupId(u32);

/// All of it is safe to print.
#[derive(Debug, PartialEq, Eq)]
pub struct Cgroup {
    pub path: Arc<str>,
    pub unit: Option<Arc<str>>,
    /// The short id, or the name where the path has that.
    pub container: Option<Arc<str>>,
}

impl Cgroup {
    pub fn at(path: &str) -> Cgroup {
        Cgroup {
            path: path.into(),
            unit: unit_of(path).map(Into::into),
            container: container_of(path).map(Into::into),
        }
    }

    /// Whether it is that cgroup, or lies below it.
    pub fn is_within(&self, typed: &str) -> bool {
        let ancestor = typed.trim_matches('/');
        let rest = self.path.trim_start_matches('/').strip_prefix(ancestor);
        rest.is_some_and(|rest| ancestor.is_empty() || rest.is_empty() || rest.starts_with('/'))
    }

    /// As for `systemctl`, `.service` may be left out.
    pub fn is_of_unit(&self, typed: &str) -> bool {
        let rest = self.unit.as_ref().and_then(|unit| unit.strip_prefix(typed));
        matches!(rest, Some("" | ".service"))
    }

    /// An id may be given whole.
    pub fn is_of_container(&self, typed: &str) -> bool {
        let Some(container) = &self.container else {
            return false;
        };
        **container == *typed || is_long_id(typed) && self.path.contains(typed)
    }
}

/// The outermost, since what lies below a unit is its own affair. Only a user's own manager is
/// looked into.
fn unit_of(path: &str) -> Option<&str> {
    let mut manager = None;
    for name in path.split('/') {
        if !UNIT_KINDS.iter().any(|kind| name.ends_with(kind)) {
            continue;
        }
        if !name.starts_with("user@") {
            return Some(name);
        }
        manager = Some(name);
    }
    manager
}

fn is_long_id(text: &str) -> bool {
    text.len() == LONG_ID && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// The innermost. Docker, containerd, CRI-O and Podman put the id last in a name, whichever
/// manages the cgroups.
fn container_of(path: &str) -> Option<&str> {
    for name in path.rsplit('/') {
        let stem = name.strip_suffix(".scope").unwrap_or(name);
        let last_word = stem.rsplit(['-', ':']).next().unwrap_or(stem);
        // conmon watches a container from outside.
        if is_long_id(last_word) && !stem.contains("conmon-") {
            return Some(&last_word[..SHORT_ID]);
        }
        if let Some(lxc) = name.strip_prefix("lxc.payload.") {
            return Some(lxc);
        }
        if let Some(instance) = name.strip_prefix("systemd-nspawn@") {
            return instance.strip_suffix(".service");
        }
    }
    path.strip_prefix("/lxc/")?.split('/').next()
}

#[derive(Default)]
pub(super) struct Cgroups {
    /// The kernel gives no id twice in one boot.
    by_kernel_id: HashMap<u64, CgroupId>,
    by_path: HashMap<Arc<str>, CgroupId>,
    all: Vec<Arc<Cgroup>>,
}

impl Cgroups {
    pub fn add(&mut self, kernel_id: u64, path: &[u8]) {
        let path: Arc<str> = printable(path).into();
        let id = *self.by_path.entry(path).or_insert_with_key(|path| {
            self.all.push(Cgroup::at(path).into());
            CgroupId(self.all.len() as u32 - 1)
        });
        self.by_kernel_id.insert(kernel_id, id);
    }

    #[inline]
    pub fn find(&self, kernel_id: u64) -> Option<CgroupId> {
        self.by_kernel_id.get(&kernel_id).copied()
    }

    pub fn get(&self, id: CgroupId) -> &Arc<Cgroup> {
        &self.all[id.0 as usize]
    }

    /// Every [`CgroupId`] keeps its meaning.
    pub fn forget_kernel_ids(&mut self) {
        self.by_kernel_id.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_of_systemd_and_of_each_runtime() {
        let id = "0123456789abcdef".repeat(4);
        for (path, unit, container) in [
            ("/", "", ""),
            ("/system.slice/nginx.service", "nginx.service", ""),
            ("/system.slice/udev.service/udev", "udev.service", ""),
            (
                "/user.slice/user@7.service/app.slice/a.service",
                "a.service",
                "",
            ),
            ("/user.slice/user@7.service", "user@7.service", ""),
            ("/docker/ID", "", "0123456789ab"),
            (
                "/system.slice/docker-ID.scope/init.scope",
                "docker-ID.scope",
                "0123456789ab",
            ),
            ("/kubepods/burstable/pod1-2/ID", "", "0123456789ab"),
            (
                "/kubepods.slice/cri-containerd-ID.scope",
                "cri-containerd-ID.scope",
                "0123456789ab",
            ),
            (
                "/a.service/kubepods.slice:cri-containerd:ID",
                "a.service",
                "0123456789ab",
            ),
            (
                "/machine.slice/libpod-ID.scope/container",
                "libpod-ID.scope",
                "0123456789ab",
            ),
            (
                "/machine.slice/libpod-conmon-ID.scope",
                "libpod-conmon-ID.scope",
                "",
            ),
            ("/lxc.payload.db/sub", "", "db"),
            ("/lxc/101/ns", "", "101"),
            (
                "/machine.slice/systemd-nspawn@db.service/payload",
                "systemd-nspawn@db.service",
                "db",
            ),
        ] {
            let cgroup = Cgroup::at(&path.replace("ID", &id));
            assert_eq!(
                cgroup.unit.as_deref().unwrap_or(""),
                unit.replace("ID", &id)
            );
            assert_eq!(
                cgroup.container.as_deref().unwrap_or(""),
                container,
                "{path}"
            );
        }
    }

    #[test]
    fn typed_names_match_whole_words() {
        let cgroup = Cgroup::at("/system.slice/nginx.service");
        let typed = ["/", "system.slice", "/system.slice/", "/system"];
        assert_eq!(
            typed.map(|it| cgroup.is_within(it)),
            [true, true, true, false]
        );
        let typed = ["nginx", "nginx.service", "ngin"];
        assert_eq!(typed.map(|it| cgroup.is_of_unit(it)), [true, true, false]);
    }
}
