//! Finding out before the first sample whether ptrace will be allowed.

use sys::{procfs, ptrace};

use crate::target::{Scope, Thread};
use crate::{Error, Result};

/// The threads of `scope`. Where they were not named one by one, those that may not be traced are
/// left out.
pub(super) fn traceable_threads(scope: &Scope) -> Result<Vec<Thread>> {
    if !ptrace::is_available() {
        return Err(Error::Forbidden(
            "cannot sample with ptrace: a seccomp filter or a sandbox forbids the call; start the \
             container with `--cap-add SYS_PTRACE`"
                .into(),
        ));
    }

    let own_pid = std::process::id() as i32;
    let mut threads = Vec::new();
    let mut first_refusal = None;
    for &thread in scope.threads.iter().flatten() {
        if thread.pid == own_pid {
            continue;
        }
        match why_forbidden(thread) {
            None => threads.push(thread),
            Some(reason) => {
                let pid = thread.pid;
                let refusal = format!("cannot sample process {pid} with ptrace: {reason}");
                first_refusal.get_or_insert(refusal);
            }
        }
    }
    match first_refusal {
        Some(refusal) if threads.is_empty() || !scope.skips_forbidden => {
            Err(Error::Forbidden(refusal))
        }
        _ => Ok(threads),
    }
}

fn why_forbidden(thread: Thread) -> Option<String> {
    let status = procfs::status(thread.tid)?;
    if let Some(tracer) = procfs::tracer(thread.tid) {
        return Some(format!(
            "thread {tracer} traces it already; end that debugger or tracer"
        ));
    }
    if !ptrace::is_forbidden_for(thread.tid) {
        return None;
    }
    if status.uid != rustix::process::geteuid().as_raw() {
        let user = status.uid;
        return Some(format!(
            "it belongs to user {user}; run ferf as that user or as root"
        ));
    }
    Some(match procfs::kernel_setting("yama/ptrace_scope") {
        Some(1) => "kernel.yama.ptrace_scope is 1, which allows it only for a command that ferf \
                    starts; do that, or as root run `sysctl kernel.yama.ptrace_scope=0`"
            .into(),
        Some(2) => "kernel.yama.ptrace_scope is 2; give ferf CAP_SYS_PTRACE".into(),
        Some(3) => "kernel.yama.ptrace_scope is 3, which forbids it until the next boot".into(),
        _ => "it is undumpable or has more privileges, or a security module or seccomp filter is \
              in the way; give ferf CAP_SYS_PTRACE"
            .into(),
    })
}
