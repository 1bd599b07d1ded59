//! Times as people type them.

use std::str::FromStr;

use jiff::{Span, SpanRelativeTo, Timestamp, ToSpan, ZonedDateTime, civil};

/// A bound for `--since` or `--until`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Moment {
    /// Nanoseconds after the first sample.
    Into(i64),
    /// Nanoseconds since the Unix epoch.
    At(i64),
}

impl Moment {
    pub fn wall_time(self, first_sample: i64) -> i64 {
        match self {
            Self::Into(offset) => first_sample.saturating_add(offset),
            Self::At(time) => time,
        }
    }

    /// Its time, if that is known before any sample is.
    pub fn fixed(self) -> Option<i64> {
        match self {
            Self::Into(_) => None,
            Self::At(time) => Some(time),
        }
    }

    fn parse(text: &str, now: &ZonedDateTime) -> Option<Self> {
        let nanoseconds = |span: &str| {
            let duration =
                span.parse::<Span>().ok()?.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?;
            i64::try_from(duration.as_nanos().abs()).ok()
        };
        let at = |time: Timestamp| i64::try_from(time.as_nanosecond()).ok();
        let local = |time: civil::DateTime| {
            Some(time.to_zoned_datetime(now.time_zone().clone()).ok()?.timestamp())
        };
        if let Some(span) = text.strip_prefix('+') {
            return nanoseconds(span).map(Self::Into);
        }
        let time = if let Ok(time) = text.parse::<Timestamp>() {
            time
        } else if let Ok(time) = text.parse::<civil::DateTime>() {
            local(time)?
        } else if let Ok(time) = civil::Time::strptime("%H:%M:%S%.f", text)
            .or_else(|_| civil::Time::strptime("%H:%M", text))
        {
            // The last time that the clock showed it.
            let date = if time <= now.time() {
                now.date()
            } else {
                now.date().checked_sub(1.day()).ok()?
            };
            local(date.to_datetime(time))?
        } else {
            return at(now.timestamp())?.checked_sub(nanoseconds(text)?).map(Self::At);
        };
        at(time).map(Self::At)
    }
}

impl FromStr for Moment {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::parse(text.trim(), &ZonedDateTime::now()).ok_or(
            "expected +2s (after the first sample), 10m (ago), 03:10, or 2027-01-31T03:10:00Z",
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_read_as_people_type_them() {
        let now: ZonedDateTime = "2027-01-02T12:00:00+01:00[+01:00]".parse().unwrap();
        let at = |text: &str| {
            Some(Moment::At(text.parse::<Timestamp>().unwrap().as_nanosecond() as i64))
        };
        for (text, expected) in [
            ("+1.5s", Some(Moment::Into(1_500_000_000))),
            ("10m", at("2027-01-02T10:50:00Z")),
            ("1d ago", at("2027-01-01T11:00:00Z")),
            ("3:10", at("2027-01-02T02:10:00Z")),
            ("23:10:05", at("2027-01-01T22:10:05Z")),
            ("2026-12-31 03:10", at("2026-12-31T02:10:00Z")),
            ("2026-12-31T03:10:00Z", at("2026-12-31T03:10:00Z")),
            ("10", None),
            ("01/02/2027", None),
        ] {
            assert_eq!(Moment::parse(text, &now), expected, "{text}");
        }
    }
}
