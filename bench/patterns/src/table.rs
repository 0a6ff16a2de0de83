//! Measures implementations in turn, and prints their medians as Markdown.

use anyhow::Result;

const ROUNDS: usize = 3;

pub(crate) fn print_heading(title: &str, baselines: &[&str]) {
    println!("\n{title}\n\n| load | threads | throng-patterns | {} |", baselines.join(" | "));
    println!("|---|{}", "--:|".repeat(baselines.len() + 2));
}

/// `round` measures each implementation once, throng-patterns first. Interleaving spreads noise over all of them.
pub(crate) fn print_row<const N: usize>(
    load: &str,
    threads: usize,
    round: impl Fn() -> Result<[f64; N]>,
) -> Result<()> {
    let mut rounds = (0..ROUNDS).map(|_| round()).collect::<Result<Vec<_>>>()?;
    let medians: [f64; N] = std::array::from_fn(|implementation| {
        rounds.sort_by(|a, b| a[implementation].total_cmp(&b[implementation]));
        rounds[ROUNDS / 2][implementation]
    });
    let baselines: Vec<_> =
        medians[1..].iter().map(|baseline| format!("{baseline:.0} ({:.2}×)", baseline / medians[0])).collect();
    println!("| {load} | {threads} | {:.0} | {} |", medians[0], baselines.join(" | "));
    Ok(())
}
