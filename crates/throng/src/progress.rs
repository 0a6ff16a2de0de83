//! Shows a job's progress on standard error: a bar on a terminal, and otherwise a periodic line.

use std::collections::VecDeque;
use std::io::{IsTerminal, Write, stderr};
use std::time::Duration;

use indicatif::{HumanCount, HumanDuration, ProgressBar, ProgressFinish, ProgressStyle};
use tokio::time::{Instant, MissedTickBehavior, interval_at};

const BAR_INTERVAL: Duration = Duration::from_millis(200);
const LINE_INTERVAL: Duration = Duration::from_secs(5);
/// The sliding window over which the rate and the remaining time are computed.
const RATE_WINDOW: Duration = Duration::from_secs(20);
const BAR_STEPS: u64 = 1000;

/// A job's progress at one instant.
pub(crate) struct ProgressSample {
    /// The current item, such as a table or a file.
    pub(crate) label: String,
    /// The number of completed units.
    pub(crate) count: u64,
    /// How much of `label` is done, from 0 to 1, if that is known.
    pub(crate) fraction: Option<f64>,
}

/// Runs `work`, and shows the samples from `take_sample` until it completes. `unit` is a plural, such as "rows".
pub(crate) async fn show_progress<T>(
    unit: &str,
    take_sample: impl Fn() -> ProgressSample,
    work: impl Future<Output = T>,
) -> T {
    let bar = stderr().is_terminal().then(|| {
        let style = ProgressStyle::with_template("{prefix:.bold} {bar:24.cyan/blue} {wide_msg}");
        ProgressBar::new(BAR_STEPS)
            .with_style(style.expect("the template is valid").progress_chars("━╸─"))
            .with_finish(ProgressFinish::AndClear)
    });
    let period = if bar.is_some() { BAR_INTERVAL } else { LINE_INTERVAL };
    let mut ticks = interval_at(Instant::now() + period, period);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut window = RateWindow(VecDeque::from([(Instant::now(), take_sample())]));
    tokio::pin!(work);
    loop {
        tokio::select! {
            result = &mut work => return result,
            _ = ticks.tick() => {}
        }
        let sample = take_sample();
        let label = sample.label.clone();
        let fraction = sample.fraction;
        let summary = window.summarize(Instant::now(), sample, unit);
        if let Some(bar) = &bar {
            bar.set_prefix(label);
            bar.set_position((fraction.unwrap_or(0.0) * BAR_STEPS as f64) as u64);
            bar.set_message(summary);
        } else {
            // A closed stderr must not fail the job.
            let _ = writeln!(stderr(), "{label}: {summary}");
        }
    }
}

/// The samples of the last [`RATE_WINDOW`], oldest first. Never empty.
struct RateWindow(VecDeque<(Instant, ProgressSample)>);

impl RateWindow {
    fn summarize(&mut self, now: Instant, sample: ProgressSample, unit: &str) -> String {
        // A lower count means that the job restarted after the last sample.
        if let Some(&(sampled_at, _)) = self.0.back().filter(|(_, last)| sample.count < last.count) {
            self.0 =
                [(sampled_at, ProgressSample { label: sample.label.clone(), count: 0, fraction: Some(0.0) })].into();
        }
        while self.0.len() > 1 && now - self.0[0].0 > RATE_WINDOW {
            self.0.pop_front();
        }
        let (sampled_at, oldest) = &self.0[0];
        let rate = sample.count.saturating_sub(oldest.count) as f64 / (now - *sampled_at).as_secs_f64();
        let mut summary = format!("{} {unit}, {} {unit}/s", HumanCount(sample.count), HumanCount(rate as u64));
        if let Some(fraction) = sample.fraction {
            summary = format!("{:.0}%, {summary}", (fraction * 100.0).floor());
            let remaining =
                self.0.iter().find(|(_, earlier)| earlier.label == sample.label).and_then(|(sampled_at, earlier)| {
                    let fraction_per_second = (fraction - earlier.fraction?) / (now - *sampled_at).as_secs_f64();
                    Duration::try_from_secs_f64((1.0 - fraction) / fraction_per_second).ok()
                });
            summary.extend(remaining.map(|remaining| format!(", {} left", HumanDuration(remaining))));
        }
        self.0.push_back((now, sample));
        summary
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_sample(count: u64, fraction: f64) -> ProgressSample {
        ProgressSample { label: "chat.messages".to_owned(), count, fraction: Some(fraction) }
    }

    #[test]
    fn rate_excludes_work_before_resume_and_stalled_job_has_no_estimate() {
        let start = Instant::now();
        let after = |seconds| start + Duration::from_secs(seconds);
        let mut window = RateWindow(VecDeque::from([(start, create_sample(50_000, 0.5))]));
        let moving = window.summarize(after(10), create_sample(75_000, 0.75), "rows");
        assert_eq!(moving, "75%, 75,000 rows, 2,500 rows/s, 10 seconds left");
        assert_eq!(window.summarize(after(30), create_sample(75_000, 0.75), "rows"), "75%, 75,000 rows, 0 rows/s");
    }

    #[test]
    fn restarted_job_resets_rate_window() {
        let start = Instant::now();
        let mut window = RateWindow(VecDeque::from([(start, create_sample(50_000, 0.5))]));
        let summary = window.summarize(start + Duration::from_secs(5), create_sample(25_000, 0.25), "rows");
        assert_eq!(summary, "25%, 25,000 rows, 5,000 rows/s, 15 seconds left");
    }
}
