//! Markdown tables, printed a row at a time. A missed target is shown, and does not fail the run.

use super::compute_quantile;

pub(crate) fn print_heading(title: &str) {
    println!("\n## {title}\n\n| | Throng | baseline | its value | ratio | target |\n|---|--:|---|--:|--:|---|");
}

/// One measurement. If it has a baseline, its target applies to the ratio of the two values. The value of several runs
/// is their median, and is printed with their range.
#[must_use]
pub(crate) struct Row<'a> {
    label: &'a str,
    runs: Vec<f64>,
    baseline: Option<(&'a str, Vec<f64>)>,
}

impl<'a> Row<'a> {
    pub(crate) fn new(label: &'a str, value: f64) -> Self {
        Self::from_runs(label, [value])
    }

    pub(crate) fn from_runs(label: &'a str, runs: impl IntoIterator<Item = f64>) -> Self {
        Self { label, runs: Vec::from_iter(runs), baseline: None }
    }

    pub(crate) fn compare_with(self, baseline: &'a str, value: f64) -> Self {
        self.compare_with_runs(baseline, [value])
    }

    pub(crate) fn compare_with_runs(self, baseline: &'a str, runs: impl IntoIterator<Item = f64>) -> Self {
        Self { baseline: Some((baseline, Vec::from_iter(runs))), ..self }
    }

    pub(crate) fn print_with_minimum(self, target: f64) {
        self.print_with_target("≥", target, self.get_ratio_or_value() >= target);
    }

    pub(crate) fn print_with_maximum(self, target: f64) {
        self.print_with_target("≤", target, self.get_ratio_or_value() <= target);
    }

    pub(crate) fn print(self) {
        self.print_cells("");
    }

    fn get_ratio_or_value(&self) -> f64 {
        let median = compute_quantile(&self.runs, 0.5);
        self.baseline.as_ref().map_or(median, |(_, runs)| median / compute_quantile(runs, 0.5))
    }

    fn print_with_target(&self, operator: &str, target: f64, is_met: bool) {
        let suffix = if self.baseline.is_some() { "×" } else { "" };
        self.print_cells(&format!("{operator} {target}{suffix}: {}", if is_met { "met" } else { "**missed**" }));
    }

    fn print_cells(&self, target: &str) {
        let baseline = match &self.baseline {
            Some((baseline, runs)) => format!("{baseline} | {} | {:.2}×", format_runs(runs), self.get_ratio_or_value()),
            None => "| |".into(),
        };
        println!("| {} | {} | {baseline} | {target} |", self.label, format_runs(&self.runs));
    }
}

fn format_runs(runs: &[f64]) -> String {
    let [min, median, max] = [0.0, 0.5, 1.0].map(|quantile| format_number(compute_quantile(runs, quantile)));
    if runs.len() == 1 { median } else { format!("{median} ({min}–{max})") }
}

/// Formats `value` with at least three significant digits.
fn format_number(value: f64) -> String {
    let decimals = if value.fract() == 0.0 { 0 } else { (2.0 - value.abs().log10().floor()) as usize };
    format!("{value:.decimals$}")
}
