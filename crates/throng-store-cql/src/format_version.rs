//! The register that holds the keyspace's format version.

use throng_store::{Error, Register, Result};

use crate::client::Client;
use crate::registers::{compare_and_swap, read_register};

pub(crate) const FORMAT_REGISTER: &str = "throng.format";

pub(crate) async fn read_version(client: &Client) -> Result<u32> {
    parse_version(&read_register(client, FORMAT_REGISTER).await?)
}

pub(crate) async fn raise_version(client: &Client, version: u32) -> Result<()> {
    loop {
        let current = read_register(client, FORMAT_REGISTER).await?;
        if parse_version(&current)? >= version
            || compare_and_swap(client, FORMAT_REGISTER, &current, &version.to_string()).await?
        {
            return Ok(());
        }
    }
}

fn parse_version(Register { value, .. }: &Register) -> Result<u32> {
    value.parse().map_err(|_| Error::corrupt(format!("register `{FORMAT_REGISTER}` is {value:?}, expected an integer")))
}
