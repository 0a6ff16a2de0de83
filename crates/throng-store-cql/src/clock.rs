//! The database's clock.

use scylla::statement::Consistency;
use scylla::value::CqlTimestamp;
use throng_store::Result;

use crate::client::{Client, convert_response_error};

/// Returns the coordinator's time in microseconds since 1970. Every role may read `system.local`.
pub(crate) async fn read_clock(client: &Client) -> Result<i64> {
    let mut select = client.prepare("SELECT currentTimestamp() FROM system.local WHERE key = 'local'".into()).await?;
    select.set_consistency(Consistency::One);
    let response = client.send_unlimited(client.session.execute_unpaged(&select, ())).await?;
    let rows = response.into_rows_result().map_err(convert_response_error("system.local"))?;
    let (CqlTimestamp(millis),) = rows.first_row().map_err(convert_response_error("system.local"))?;
    Ok(millis.saturating_mul(1000))
}
