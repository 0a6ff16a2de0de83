//! The config file. Its values become the flags' defaults, so they have the lowest precedence and the same parsers.

use std::{error::Error as _, fs, path::Path};

use anyhow::{Context, Result, anyhow, bail};
use clap::{Arg, Command};
use toml::{Table, Value};

/// Sets the defaults of `serve`'s flags from the file at `path`.
pub(crate) fn with_defaults_from(path: &Path, serve: Command) -> Result<Command> {
    let text = fs::read_to_string(path).with_context(|| format!("cannot read the config file {}", path.display()))?;
    apply_defaults(text.trim_start_matches('\u{feff}'), serve).with_context(|| path.display().to_string())
}

fn apply_defaults(text: &str, mut serve: Command) -> Result<Command> {
    // The parser's full message quotes the line, which may hold a key.
    let table: Table = text.parse().map_err(|error: toml::de::Error| {
        let before = &text.as_bytes()[..error.span().map_or(0, |span| span.start)];
        anyhow!("line {}: {}", before.split(|&byte| byte == b'\n').count(), error.message())
    })?;
    let mut seen_ids = Vec::new();
    for (key, value) in table {
        let id = key.to_lowercase().replace('-', "_");
        let settings = || serve.get_arguments().filter(|flag| flag.get_id() != "config");
        let Some(flag) = settings().find(|flag| flag.get_id() == &id) else {
            bail!(
                "unknown key `{key}`; the keys are {}",
                settings().filter_map(Arg::get_long).collect::<Vec<_>>().join(", ")
            );
        };
        if seen_ids.contains(&id) {
            bail!("`{key}` is given twice");
        }
        let value = match value {
            Value::String(text) => text,
            Value::Integer(number) => number.to_string(),
            Value::Boolean(flag) => flag.to_string(),
            other => bail!("`{key}` must be a string, an integer or a boolean, and is a TOML {}", other.type_str()),
        };
        validate_value(flag, &value).with_context(|| format!("`{key}`"))?;
        serve = serve.mut_arg(&id, |flag| flag.default_value(value));
        seen_ids.push(id);
    }
    Ok(serve)
}

/// Parses the value now, so that an error names the config file and not the flag.
fn validate_value(flag: &Arg, value: &str) -> Result<()> {
    let command = Command::new("config").arg(Arg::new("value").value_parser(flag.get_value_parser().clone()));
    match command.try_get_matches_from(["config", "--", value]) {
        Ok(_) => Ok(()),
        Err(error) => bail!(error.source().map_or_else(|| error.kind().to_string(), ToString::to_string)),
    }
}
