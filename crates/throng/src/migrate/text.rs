//! Formats plans and reports as text.

use std::io::{self, Write};

use indicatif::HumanCount;
use throng_migrate::{CopyCounts, DiffCounts, MigrateReport, Plan, VerifyReport};

pub(super) fn write_plan(out: &mut dyn Write, plan: &Plan) -> io::Result<()> {
    if let Some(keyspace) = &plan.create_keyspace {
        writeln!(out, "-- Create keyspace {keyspace}, with up to three replicas in each datacenter.")?;
    }
    plan.before_rows.iter().try_for_each(|statement| writeln!(out, "{statement};"))?;
    plan.tables.iter().try_for_each(|(from, to)| writeln!(out, "-- Copy {from} to {to}."))?;
    plan.after_rows.iter().try_for_each(|statement| writeln!(out, "{statement};"))
}

pub(super) fn write_migration(out: &mut dyn Write, report: &MigrateReport) -> io::Result<()> {
    if !report.created.is_empty() {
        writeln!(out, "Created {}.", report.created.join(", "))?;
    }
    for table in &report.tables {
        let CopyCounts { rows, key_only_rows, list_rows, counter_rows, untimed_rows } = table.copied;
        writeln!(out, "{} -> {}: {} rows", table.from, table.to, HumanCount(rows))?;
        let rules = [
            (key_only_rows, "with only a key: written at time 0, with the table's default TTL"),
            (list_rows, "with a list: given the items that it lacked"),
            (counter_rows, "with a counter: set to the source's value"),
            (untimed_rows, "with elements that the source cannot time: given the row's oldest write time"),
        ];
        for (rows, rule) in rules.into_iter().filter(|&(rows, _)| rows > 0) {
            writeln!(out, "  {} {rule}", HumanCount(rows))?;
        }
    }
    report.left_out.iter().try_for_each(|label| writeln!(out, "Left out: {label}"))?;
    report.failures.iter().try_for_each(|failure| writeln!(out, "Not copied: {failure}"))?;
    let rate = HumanCount((report.rows as f64 / report.seconds) as u64);
    writeln!(out, "Copied {} rows in {:.1} s ({rate} rows/s).", HumanCount(report.rows), report.seconds)
}

pub(super) fn write_verification(out: &mut dyn Write, report: &VerifyReport) -> io::Result<()> {
    for table in &report.tables {
        let DiffCounts { rows, missing, extra, different, repaired, ref examples } = table.diff_counts;
        write!(out, "{} -> {}: {} rows compared", table.from, table.to, HumanCount(rows))?;
        let counts = [(missing, "missing"), (extra, "extra"), (different, "different"), (repaired, "repaired")];
        for (count, label) in counts.into_iter().filter(|&(count, _)| count > 0) {
            write!(out, ", {} {label}", HumanCount(count))?;
        }
        writeln!(out)?;
        examples.iter().try_for_each(|difference| writeln!(out, "  {difference}"))?;
        let omitted_count = table.diff_counts.difference_count() - examples.len() as u64;
        if omitted_count > 0 {
            writeln!(out, "  and {} more", HumanCount(omitted_count))?;
        }
        if !table.untimed_columns.is_empty() {
            writeln!(
                out,
                "  compared by value only, because write times are unavailable: {}",
                table.untimed_columns.join(", ")
            )?;
        }
    }
    report.failures.iter().try_for_each(|failure| writeln!(out, "Not compared: {failure}"))?;
    if report.equal { writeln!(out, "No differences, after {:.1} s.", report.seconds) } else { Ok(()) }
}
