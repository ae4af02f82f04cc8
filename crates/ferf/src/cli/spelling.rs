//! Spellings that clap cannot parse, and that are rewritten before it sees them.
//!
//! perf lets an optional value follow a short flag directly, as in `-z3`, and takes `-z CMD` as
//! having none; clap can do the second only by demanding `-z=3`. And `-p $(pidof nginx)` is several
//! words, of which clap would take all but the first for the command. In `mem record` and `c2c
//! record`, the flags of `record` may follow a `--`, where some letters mean something else.

use std::ffi::OsString;

use clap::{Arg, Args};

use crate::commands::{c2c, mem, profile, stat, top, trace};

/// The name of the flags of `mem record` and `c2c record`.
const MEMORY: &str = "memory";

pub fn normalize(mut arguments: Vec<OsString>) -> Vec<OsString> {
    if let Some((index, command)) = find_command_with_target(&arguments) {
        let own = arguments.split_off(index + 1);
        let (mut flags, mut rest) = rewrite(&command, own);
        // perf takes flags on both sides of `stat record` and `stat report`.
        let action = rest.first().and_then(|word| word.to_str());
        if arguments[index] == "stat" && matches!(action, Some("record" | "rec" | "report" | "rep"))
        {
            let is_record = matches!(action, Some("record" | "rec"));
            arguments.push(rest.remove(0));
            if is_record {
                let more;
                (more, rest) = rewrite(&command, rest);
                flags.extend(more);
            }
        }
        if command.get_name() == MEMORY && rest.len() > 1 && rest[0] == "--" && is_flag(&rest[1]) {
            let record = profile::Args::augment_args(clap::Command::new("ferf"));
            let more;
            (more, rest) = rewrite(&record, rest.split_off(1));
            flags.extend(spell_out(&record, more));
        }
        arguments.extend(flags.into_iter().chain(rest));
    }
    arguments
}

/// The index of the word after which the flags of a command that opens events follow, and those
/// flags.
fn find_command_with_target(arguments: &[OsString]) -> Option<(usize, clap::Command)> {
    let mut index = (1..arguments.len()).find(|&index| {
        let is_flag = arguments[index].as_encoded_bytes().starts_with(b"-");
        !is_flag && arguments[index - 1] != "--buildid-dir"
    })?;
    if arguments[index] == "mem" || arguments[index] == "c2c" {
        let command = clap::Command::new(MEMORY);
        let is_record = |&index: &usize| arguments[index] == "record" || arguments[index] == "rec";
        let record = (index..arguments.len()).find(is_record)?;
        if arguments[index] == "mem" {
            return Some((record, mem::Record::augment_args(command)));
        }
        return Some((record, c2c::Record::augment_args(command)));
    }
    if arguments[index] == "kvm" || arguments[index] == "sched" {
        index = (index..arguments.len()).find(|&index| arguments[index] == "record")?;
    } else if arguments[index] == "lock" || arguments[index] == "trace" {
        index += usize::from(arguments.get(index + 1).is_some_and(|it| it == "record"));
    }

    let command = clap::Command::new("ferf");
    let command = match arguments[index].to_str()? {
        "record" | "profile" => profile::Args::augment_args(command),
        "stat" => stat::Args::augment_args(command),
        "top" => top::Top::augment_args(command),
        "trace" => trace::Trace::augment_args(command),
        _ => return None,
    };
    Some((index, command))
}

/// Returns the flags, and what follows them.
fn rewrite(command: &clap::Command, arguments: Vec<OsString>) -> (Vec<OsString>, Vec<OsString>) {
    let mut rewritten = Vec::new();
    let mut arguments = arguments.into_iter().peekable();
    // What follows the flags is the workload's own.
    while let Some(mut argument) = arguments.next_if(is_flag) {
        let text = argument.to_string_lossy().into_owned();
        let mut flag_before_value = None;
        if let Some(name) = text.strip_prefix("--") {
            flag_before_value = long_flag(command, name);
        } else if let Some((end, flag)) = first_with_value(command, &text) {
            let (letters, value) = text.split_at(end);
            if value.is_empty() {
                flag_before_value = Some(flag);
            } else if flag.is_require_equals_set() && !value.starts_with('=') {
                argument = format!("{letters}={value}").into();
            }
        }
        rewritten.push(argument);

        if let Some(flag) = flag_before_value
            && takes_next_word(flag)
            && let Some(mut value) = arguments.next()
        {
            let takes_ids = flag.get_id() == "pid" || flag.get_id() == "tid";
            while takes_ids && let Some(id) = arguments.next_if(is_number) {
                value.push(",");
                value.push(id);
            }
            rewritten.push(value);
        }
    }
    (rewritten, arguments.collect())
}

/// Gives the long name to each short flag of `record` that takes a value: `-gp1` is `-g --pid=1`.
fn spell_out(record: &clap::Command, arguments: Vec<OsString>) -> Vec<OsString> {
    let mut spelt = Vec::new();
    let mut arguments = arguments.into_iter().peekable();
    while let Some(argument) = arguments.next_if(is_flag) {
        let text = argument.to_str().unwrap_or_default();
        let mut flag_before_value = None;
        if let Some(name) = text.strip_prefix("--") {
            flag_before_value = long_flag(record, name);
            spelt.push(argument);
        } else if let Some((end, flag)) = first_with_value(record, text)
            && let Some(long) = flag.get_long()
        {
            if end > 2 {
                spelt.push(text[..end - 1].into());
            }
            if end == text.len() {
                flag_before_value = Some(flag);
                spelt.push(format!("--{long}").into());
            } else {
                spelt.push(format!("--{long}={}", text[end..].trim_start_matches('=')).into());
            }
        } else {
            spelt.push(argument);
        }
        if flag_before_value.is_some_and(takes_next_word) {
            spelt.extend(arguments.next());
        }
    }
    spelt.extend(arguments);
    spelt
}

fn is_flag(argument: &OsString) -> bool {
    argument != "--" && argument.as_encoded_bytes().starts_with(b"-")
}

fn is_number(argument: &OsString) -> bool {
    argument
        .to_str()
        .is_some_and(|it| it.parse::<u32>().is_ok())
}

fn takes_value(flag: &Arg) -> bool {
    flag.get_action().takes_values() && flag.get_num_args() != Some(0.into())
}

fn takes_next_word(flag: &Arg) -> bool {
    takes_value(flag) && !flag.is_require_equals_set()
}

/// The flag of this name, or else the first that it abbreviates.
fn long_flag<'a>(command: &'a clap::Command, name: &str) -> Option<&'a Arg> {
    let exact = command
        .get_arguments()
        .find(|flag| flag.get_long() == Some(name));
    exact.or_else(|| {
        command
            .get_arguments()
            .find(|flag| flag.get_long().is_some_and(|long| long.starts_with(name)))
    })
}

/// In a run of short flags such as `-gz3`: where the value starts, and whose it is.
fn first_with_value<'a>(command: &'a clap::Command, letters: &str) -> Option<(usize, &'a Arg)> {
    letters.char_indices().find_map(|(index, letter)| {
        let mut flags = command.get_arguments();
        let flag = flags.find(|flag| flag.get_short() == Some(letter) && takes_value(flag))?;
        Some((index + 1, flag))
    })
}

#[cfg(test)]
mod tests {
    fn words(line: &str) -> Vec<std::ffi::OsString> {
        line.split(' ').map(Into::into).collect()
    }

    #[track_caller]
    fn check(typed: &str, expected: &str) {
        assert_eq!(super::normalize(words(typed)), words(expected));
    }

    #[test]
    fn only_ferfs_own_optional_values_are_rewritten() {
        check(
            "ferf record -gz3 -Iax,bx -z tar -z9",
            "ferf record -gz=3 -I=ax,bx -z tar -z9",
        );
        check(
            "ferf record -o -z3 -oz1 --call-gr fp -z=2 -z4",
            "ferf record -o -z3 -oz1 --call-gr fp -z=2 -z=4",
        );
        check(
            "ferf record --aio -F99 --exclude-perf -z1 -- -z1",
            "ferf record --aio -F99 --exclude-perf -z=1 -- -z1",
        );
        check(
            "ferf kvm --guest record -z3",
            "ferf kvm --guest record -z=3",
        );
        check("ferf stat record -z3", "ferf stat record -z3");
        check("ferf stat -x , report -i a", "ferf stat report -x , -i a");
        check("ferf stat -d record -p 1 2", "ferf stat record -d -p 1,2");
        check("ferf stat -- record", "ferf stat -- record");
    }

    #[test]
    fn the_flags_of_record_may_follow_dashes_in_mem_and_c2c() {
        check(
            "ferf mem record -p -- -gp 1 2 -z3 ls -p",
            "ferf mem record -p -g --pid 1,2 --compression-level=3 ls -p",
        );
        check(
            "ferf c2c record -u -- -u0 -- ls",
            "ferf c2c record -u --uid=0 -- ls",
        );
        check("ferf c2c record -- ls -u", "ferf c2c record -- ls -u");
    }

    #[test]
    fn numbers_after_a_pid_are_more_pids() {
        check(
            "ferf record -gp 1 2 3 sleep 4",
            "ferf record -gp 1,2,3 sleep 4",
        );
        check("ferf stat --tid 1 2 -- 3", "ferf stat --tid 1,2 -- 3");
        check("ferf top -p 1 2 -F 99", "ferf top -p 1,2 -F 99");
        check("ferf record ./app -p 1 2", "ferf record ./app -p 1 2");
    }
}
