//! Logs go to standard error: as text on a terminal, and otherwise as one JSON object per line.

use std::io::{self, IsTerminal};

use anyhow::{Context, Result};
use tracing_subscriber::{
    filter::{LevelFilter, Targets},
    fmt,
    layer::SubscriberExt,
    util::SubscriberInitExt,
};

/// `filter` is a level, or levels by module: `warn,throng=debug`.
pub(crate) fn init_logging(filter: &str) -> Result<()> {
    // The parser treats a misspelt level as a module name, which would disable all logging.
    let has_levels = filter.split(',').all(|part| part.contains('=') || part.parse::<LevelFilter>().is_ok());
    let filter = filter.parse::<Targets>().ok().filter(|_| has_levels);
    let filter = filter.context("--log is error, warn, info, debug, trace, or a list like `warn,throng=debug`")?;
    let logs = tracing_subscriber::registry().with(filter);
    // A log that cannot be written, as on a full disk, must not be reported to that same log.
    let lines = fmt::layer().with_writer(io::stderr).log_internal_errors(false);
    if io::stderr().is_terminal() {
        logs.with(lines.with_target(false)).init();
    } else {
        logs.with(lines.json().flatten_event(true)).init();
    }
    Ok(())
}
