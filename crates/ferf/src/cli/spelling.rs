//! perf lets an optional value follow a short flag directly, as in `-z3`, and takes `-z CMD` as having none. clap can
//! do the second only by demanding `-z=3`, so the first is rewritten.

use std::ffi::OsString;

use clap::{Arg, Args};

/// Rewrites the spellings of perf that clap cannot parse.
pub fn normalize(mut arguments: Vec<OsString>) -> Vec<OsString> {
    let is_word =
        |index: &usize, words: &[&str]| words.iter().any(|word| arguments[*index] == *word);
    let is_subcommand = |index: &usize| {
        !arguments[*index].as_encoded_bytes().starts_with(b"-")
            && !is_word(&(index - 1), &["--buildid-dir"])
    };
    let start = match (1..arguments.len()).find(is_subcommand) {
        Some(index) if is_word(&index, &["record", "profile"]) => Some(index),
        Some(index) if is_word(&index, &["kvm"]) => {
            (index..arguments.len()).find(|index| is_word(index, &["record"]))
        }
        _ => None,
    };
    if let Some(start) = start {
        attach_optional_values(&mut arguments[start + 1..]);
    }
    arguments
}

fn attach_optional_values(arguments: &mut [OsString]) {
    let command = crate::commands::profile::Args::augment_args(clap::Command::new("profile"));
    let takes_value =
        |flag: &&Arg| flag.get_action().takes_values() && flag.get_num_args() != Some(0.into());
    let valued: Vec<&Arg> = command.get_arguments().filter(takes_value).collect();
    let mut arguments = arguments.iter_mut();
    while let Some(argument) = arguments.next() {
        let text = argument.to_string_lossy().into_owned();
        let value_follows = if text == "--" || !text.starts_with('-') {
            // The rest is the command's own.
            return;
        } else if let Some(name) = text.strip_prefix("--") {
            let is_named = |flag: &&Arg| flag.get_long() == Some(name);
            let is_abbreviated =
                |flag: &&Arg| flag.get_long().is_some_and(|long| long.starts_with(name));
            let flag = command
                .get_arguments()
                .find(is_named)
                .or_else(|| command.get_arguments().find(is_abbreviated));
            flag.filter(takes_value)
                .is_some_and(|flag| !flag.is_require_equals_set())
        } else {
            let flag_of = |letter| valued.iter().find(|flag| flag.get_short() == Some(letter));
            let found = text
                .char_indices()
                .find_map(|(index, letter)| Some((index + 1, flag_of(letter)?)));
            let Some((end, flag)) = found else { continue };
            let (flags, value) = text.split_at(end);
            if flag.is_require_equals_set() && !value.is_empty() && !value.starts_with('=') {
                *argument = format!("{flags}={value}").into();
            }
            value.is_empty() && !flag.is_require_equals_set()
        };
        if value_follows {
            arguments.next();
        }
    }
}

#[cfg(test)]
mod tests {
    #[track_caller]
    fn check(typed: &str, expected: &str) {
        let words = |line: &str| {
            line.split(' ')
                .map(Into::into)
                .collect::<Vec<std::ffi::OsString>>()
        };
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
