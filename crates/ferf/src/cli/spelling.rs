//! perf lets an optional value follow a short flag directly, as in `-z3`, and takes `-z CMD` as
//! having none. clap can do the second only by demanding `-z=3`, so the first is rewritten.

use std::ffi::OsString;

use clap::{Arg, Args};

/// Rewrites the spellings of perf that clap cannot parse.
pub fn normalize(mut arguments: Vec<OsString>) -> Vec<OsString> {
    if let Some(index) = find_record(&arguments) {
        attach_optional_values(&mut arguments[index + 1..]);
    }
    arguments
}

/// The index of the word after which the flags of `record` follow.
fn find_record(arguments: &[OsString]) -> Option<usize> {
    let subcommand = (1..arguments.len()).find(|&index| {
        let is_flag = arguments[index].as_encoded_bytes().starts_with(b"-");
        !is_flag && arguments[index - 1] != "--buildid-dir"
    })?;
    match arguments[subcommand].to_str()? {
        "record" | "profile" => Some(subcommand),
        "kvm" => (subcommand..arguments.len()).find(|&index| arguments[index] == "record"),
        _ => None,
    }
}

fn attach_optional_values(arguments: &mut [OsString]) {
    let command = crate::commands::profile::Args::augment_args(clap::Command::new("profile"));
    let mut arguments = arguments.iter_mut();
    while let Some(argument) = arguments.next() {
        let text = argument.to_string_lossy().into_owned();
        if text == "--" || !text.starts_with('-') {
            // The rest is the workload's own.
            return;
        }

        if let Some(name) = text.strip_prefix("--") {
            if long_flag(&command, name).is_some_and(takes_next_word) {
                arguments.next();
            }
        } else if let Some((end, flag)) = first_with_value(&command, &text) {
            let (letters, value) = text.split_at(end);
            if value.is_empty() {
                if takes_next_word(flag) {
                    arguments.next();
                }
            } else if flag.is_require_equals_set() && !value.starts_with('=') {
                *argument = format!("{letters}={value}").into();
            }
        }
    }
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
    }
}
