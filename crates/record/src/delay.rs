//! `--delay`: when the events are switched on and off.

use std::str::FromStr;
use std::time::Duration;

/// The times after the start at which events are switched on and off, in turn. `None`: they are on
/// from the start.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Delay(Option<Vec<Duration>>);

#[derive(Clone, Copy)]
pub(crate) struct Switch {
    pub time: Duration,
    pub enables: bool,
}

impl Delay {
    pub(crate) fn starts_enabled(&self) -> bool {
        self.0.is_none()
    }

    pub(crate) fn switches(&self) -> impl Iterator<Item = Switch> {
        let times = self.0.iter().flatten();
        times.enumerate().map(|(index, &time)| Switch {
            time,
            enables: index % 2 == 0,
        })
    }
}

impl FromStr for Delay {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Delay, Self::Err> {
        let times = match text.parse::<i64>() {
            Ok(0) => return Ok(Delay(None)),
            Ok(..0) => Vec::new(),
            Ok(ms) => vec![Duration::from_millis(ms as u64)],
            Err(_) => parse_ranges(text)
                .ok_or("give milliseconds, -1, or rising ranges such as 10-20,30-40")?,
        };
        Ok(Delay(Some(times)))
    }
}

fn parse_ranges(text: &str) -> Option<Vec<Duration>> {
    let mut times = Vec::new();
    for range in text.split(',') {
        let (on, off) = range.split_once('-')?;
        for ms in [on, off] {
            times.push(Duration::from_millis(ms.trim().parse().ok()?));
        }
    }
    if !times.is_sorted_by(|a, b| a < b) {
        return None;
    }
    Some(times)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn times(text: &str) -> Result<Option<Vec<u128>>, &'static str> {
        let delay: Delay = text.parse()?;
        Ok(delay
            .0
            .map(|times| times.iter().map(Duration::as_millis).collect()))
    }

    #[test]
    fn delays() {
        assert_eq!(times("0"), Ok(None));
        assert_eq!(times("-1"), Ok(Some(vec![])));
        assert_eq!(times("25"), Ok(Some(vec![25])));
        assert_eq!(times("0-20,30-40"), Ok(Some(vec![0, 20, 30, 40])));
        assert!(times("20-10").is_err() && times("1-5,3-9").is_err() && times("soon").is_err());
    }
}
