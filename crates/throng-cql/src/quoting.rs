//! Escapes identifiers and strings for a CQL statement.

/// Quotes a name, so that its letter case is kept and it may be a reserved word.
///
/// ```
/// assert_eq!(throng_cql::quote_identifier(r#"My "table""#), r#""My ""table""""#);
/// ```
pub fn quote_identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// Quotes a string literal, for schema statements, which accept no bound values.
///
/// ```
/// assert_eq!(throng_cql::quote_literal("it's"), "'it''s'");
/// ```
pub fn quote_literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}
