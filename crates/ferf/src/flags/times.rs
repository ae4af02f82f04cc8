//! Times of day and lengths of time, as people write them.

use std::time::Duration;

use jiff::civil::{Date, DateTime, Time};
use jiff::{Span, SpanRelativeTo, Timestamp, ToSpan, Zoned};

/// `90s`, `15min`, `1h30m`, `2 days`.
pub fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    let span = text.trim().parse::<Span>().ok();
    let signed = span.and_then(|it| it.to_duration(SpanRelativeTo::days_are_24_hours()).ok());
    match signed.map(Duration::try_from) {
        Some(Ok(duration)) if !duration.is_zero() => Ok(duration),
        _ => Err("give a length of time with s, m, h, d or w, such as 36h"),
    }
}

/// The value of a flag that takes either a length of time or a number of bytes.
pub enum TimeOrSize {
    Time(Duration),
    Size(u64),
}

impl TimeOrSize {
    /// `5m` is five minutes, and `5M` a size.
    pub fn parse(text: &str) -> Option<TimeOrSize> {
        if !text.ends_with('M')
            && let Ok(time) = parse_duration(text)
        {
            return Some(TimeOrSize::Time(time));
        }
        base::size::parse_with_unit(text).ok().map(TimeOrSize::Size)
    }
}

/// A moment as it was typed, which may mean several.
#[derive(Clone, Debug, PartialEq)]
pub struct When {
    text: String,
    form: Form,
}

#[derive(Clone, Debug, PartialEq)]
enum Form {
    Exact(Timestamp),
    Ago(Duration),
    /// On the local clock, or with `in_utc` on that.
    Civil {
        day: Day,
        time: Time,
        in_utc: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Day {
    Unsaid,
    Date(Date),
    DaysAgo(i32),
}

/// Nanoseconds since 1970. The end is not part of it.
pub type Period = std::ops::Range<i64>;

impl When {
    pub fn parse(text: &str) -> Result<When, &'static str> {
        let form = Form::parse(text.trim()).ok_or(
            "write a time as 03:10, `2026-12-24 03:10`, `yesterday 23:00`, -15min or now; add \
             UTC or +01:00 for another zone",
        )?;
        let text = text.into();
        Ok(When { text, form })
    }

    fn is_time_of_day(&self) -> bool {
        matches!(
            self.form,
            Form::Civil {
                day: Day::Unsaid,
                ..
            }
        )
    }

    /// A time of day is the first after `anchor` if `is_after`, and otherwise the last up to it.
    fn resolve(&self, now: &Zoned, anchor: &Zoned, is_after: bool) -> Result<Zoned, jiff::Error> {
        let (day, time, in_utc) = match self.form {
            Form::Exact(moment) => return Ok(moment.to_zoned(now.time_zone().clone())),
            Form::Ago(length) => return now.checked_sub(length),
            Form::Civil { day, time, in_utc } => (day, time, in_utc),
        };
        let mut zone = now.time_zone().clone();
        if in_utc {
            zone = jiff::tz::TimeZone::UTC;
        }
        let on = |date: Date| date.to_datetime(time).to_zoned(zone.clone());
        match day {
            Day::Date(date) => on(date),
            Day::DaysAgo(days) => on(now
                .with_time_zone(zone.clone())
                .date()
                .checked_sub(days.days())?),
            Day::Unsaid => {
                let date = anchor.with_time_zone(zone.clone()).date();
                let same_day = on(date)?;
                match (is_after, same_day > *anchor) {
                    (true, false) => on(date.tomorrow()?),
                    (false, true) => on(date.yesterday()?),
                    _ => Ok(same_day),
                }
            }
        }
    }
}

impl Form {
    fn parse(text: &str) -> Option<Form> {
        let lower = text.to_ascii_lowercase();
        if lower == "now" {
            return Some(Form::Ago(Duration::ZERO));
        }
        if let Some(seconds) = text.strip_prefix('@') {
            let since_1970 = Duration::try_from_secs_f64(seconds.parse().ok()?).ok()?;
            return Timestamp::UNIX_EPOCH
                .checked_add(since_1970)
                .ok()
                .map(Form::Exact);
        }
        if let Some(length) = lower.strip_prefix('-').or(lower.strip_suffix("ago")) {
            return parse_duration(length).ok().map(Form::Ago);
        }
        if let Ok(moment) = text.replace(" +", "+").replace(" -", "-").parse() {
            return Some(Form::Exact(moment));
        }
        Form::parse_civil(&lower).or_else(|| parse_duration(&lower).ok().map(Form::Ago))
    }

    fn parse_civil(text: &str) -> Option<Form> {
        let without_zone = text.strip_suffix("utc").or(text.strip_suffix('z'));
        let in_utc = without_zone.is_some();
        let text = without_zone.unwrap_or(text).trim();
        let (first, rest) = text.split_once(' ').unwrap_or((text, ""));
        let (day, time) = match first {
            "today" => (Day::DaysAgo(0), rest),
            "yesterday" => (Day::DaysAgo(1), rest),
            _ if rest.is_empty() && !first.contains('-') && first.contains(':') => {
                (Day::Unsaid, first)
            }
            _ if rest.is_empty() => {
                let both: DateTime = first.to_ascii_uppercase().parse().ok()?;
                let day = Day::Date(both.date());
                return Some(Form::Civil {
                    day,
                    time: both.time(),
                    in_utc,
                });
            }
            _ => (Day::Date(first.parse().ok()?), rest),
        };
        let time = parse_time_of_day(time.trim())?;
        Some(Form::Civil { day, time, in_utc })
    }
}

/// Nothing is midnight. An offset is refused, which the parser would pass over.
fn parse_time_of_day(text: &str) -> Option<Time> {
    if text.is_empty() {
        return Some(Time::midnight());
    }
    if text.contains(['+', '-']) {
        return None;
    }
    let (hour, rest) = text.split_once(':')?;
    format!("{hour:0>2}:{rest}").parse().ok()
}

/// What `--since` and `--until` mean at `now`. A time of day is the last such time, and as an end
/// the first after the start.
pub fn period(since: Option<&When>, until: Option<&When>, now: &Zoned) -> Result<Period, String> {
    let resolve = |when: &When, anchor: &Zoned, is_after| {
        let resolved = when.resolve(now, anchor, is_after);
        resolved.map_err(|_| format!("`{}` is out of the range of times", when.text))
    };
    let (start, end) = match (since, until) {
        (Some(since), Some(until)) if since.is_time_of_day() && !until.is_time_of_day() => {
            let end = resolve(until, now, false)?;
            (Some(resolve(since, &end, false)?), Some(end))
        }
        (Some(since), Some(until)) => {
            let start = resolve(since, now, false)?;
            let end = resolve(until, &start, true)?;
            (Some(start), Some(end))
        }
        (Some(since), None) => (Some(resolve(since, now, false)?), None),
        (None, Some(until)) => (None, Some(resolve(until, now, false)?)),
        (None, None) => (None, None),
    };

    let period = start.map_or(i64::MIN, nanoseconds)..end.map_or(i64::MAX, nanoseconds);
    if period.is_empty() {
        return Err("--until is not later than --since".into());
    }
    Ok(period)
}

fn nanoseconds(time: Zoned) -> i64 {
    let exact = time.timestamp().as_nanosecond();
    exact.clamp(i64::MIN.into(), i64::MAX.into()) as i64
}

/// Nanoseconds since 1970 on the local clock, in the form that `--since` takes.
pub fn local(time: i64) -> String {
    let time = Timestamp::from_nanosecond(time.into()).expect("64 bits are within its range");
    let zoned = time.to_zoned(jiff::tz::TimeZone::system());
    zoned.strftime("%Y-%m-%d %H:%M:%S %:z").to_string()
}

/// As in "it has nothing ...".
pub fn describe(period: &Period) -> String {
    match (period.start, period.end) {
        (i64::MIN, end) => format!("before {}", local(end)),
        (start, i64::MAX) => format!("since {}", local(start)),
        (start, end) => format!("from {} to {}", local(start), local(end)),
    }
}

#[cfg(test)]
mod tests {
    use jiff::tz::TimeZone;

    use super::*;

    /// At 09:00 in Berlin on the day after its clocks went forward. The result is in UTC.
    fn resolved(since: &str, until: &str) -> String {
        let berlin = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        let now: Timestamp = "2026-03-30T07:00Z".parse().unwrap();
        let [since, until] = [since, until].map(|text| When::parse(text).ok());
        let period = period(since.as_ref(), until.as_ref(), &now.to_zoned(berlin)).unwrap();
        let ends = [period.start, period.end].map(|time| match time {
            i64::MIN | i64::MAX => "open".into(),
            _ => Timestamp::from_nanosecond(time.into())
                .unwrap()
                .strftime("%d %H:%M:%S")
                .to_string(),
        });
        ends.join(" to ")
    }

    #[test]
    fn spellings() {
        for (text, expected) in [
            ("03:10", "30 01:10:00"),
            ("3:10:05", "30 01:10:05"),
            ("23:00", "29 21:00:00"),
            ("03:10 UTC", "30 03:10:00"),
            ("2026-03-28 03:10", "28 02:10:00"),
            ("2026-03-28T03:10", "28 02:10:00"),
            ("2026-03-28", "27 23:00:00"),
            ("2026-03-28T03:10:00Z", "28 03:10:00"),
            ("2026-03-28 03:10 utc", "28 03:10:00"),
            ("2026-03-28 03:10:00 -05:00", "28 08:10:00"),
            ("yesterday", "28 23:00:00"),
            ("Yesterday 12:00", "29 10:00:00"),
            ("today", "29 22:00:00"),
            ("-15min", "30 06:45:00"),
            ("15m", "30 06:45:00"),
            ("-1h30m", "30 05:30:00"),
            ("2 days ago", "28 07:00:00"),
            ("now", "30 07:00:00"),
            ("@86400.0", "02 00:00:00"),
        ] {
            assert_eq!(resolved(text, ""), format!("{expected} to open"), "{text}");
        }
        for text in [
            "",
            "310",
            "25:00",
            "03:10+01:00",
            "2026-13-01",
            "-",
            "@-1",
            "noon",
        ] {
            assert!(When::parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_time_of_day_takes_its_date_from_the_other_end() {
        assert_eq!(resolved("23:50", "00:10"), "29 21:50:00 to 29 22:10:00");
        assert_eq!(resolved("08:50", "09:10"), "30 06:50:00 to 30 07:10:00");
        assert_eq!(
            resolved("2026-03-20 03:10", "03:11"),
            "20 02:10:00 to 20 02:11:00"
        );
        assert_eq!(
            resolved("03:10", "2026-03-20 03:11"),
            "20 02:10:00 to 20 02:11:00"
        );
        assert_eq!(resolved("", "10:00"), "open to 29 08:00:00");
    }
}
