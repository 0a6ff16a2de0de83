//! `client-bench URL ID...`: makes each call of `cargo xtask bench calls` through the Rust client, once for each given
//! message of channel 0. It prints one line per call: the name, a tab, and the latency in milliseconds.

use std::time::Instant;

use anyhow::{Context, Result};
use throng_client::{
    AckItem, AddMembers, ChannelId, Client, EditMessage, Emoji, ListQuery, MessageId, PageQuery, PageRequest,
    ReadStateOrder, ReadStateQuery, SendMessage, UpdateChannel, UserId,
};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let mut args = std::env::args().skip(1);
    let client = Client::new(&args.next().context("usage: client-bench URL ID...")?)?;
    let ids = args.map(|id| id.parse()).collect::<Result<Vec<MessageId>, _>>()?;
    let (channel, user, ada, tada): (ChannelId, UserId, UserId, Emoji) =
        ("0".parse()?, "0".parse()?, "ada".parse()?, "tada".parse()?);
    let list = ListQuery::default();
    let newest = PageQuery::default();
    let send = |content: &str, repeat_count| {
        client.send(&channel, SendMessage::new(ada.clone(), content.repeat(repeat_count)))
    };

    macro_rules! time {
        ($name:literal, |$index:pat_param, $id:pat_param| $call:expr) => {
            for ($index, &$id) in ids.iter().enumerate() {
                let started_at = Instant::now();
                $call.await.context($name)?;
                println!("{}\t{}", $name, started_at.elapsed().as_secs_f64() * 1e3);
            }
        };
    }

    time!("send", |_, _| send("Is anybody there?", 1));
    time!("send, 1 kB of Russian", |_, _| send("Есть тут кто-нибудь? ", 27));
    time!("newest page", |_, _| client.page(&channel, &newest));
    time!("page around a message", |_, id| client.page(&channel, &PageQuery { around: Some(id), ..newest.clone() }));
    time!("get", |_, id| client.message(&channel, id));
    let edit = EditMessage { content: Some("Nobody.".into()), ..EditMessage::default() };
    time!("edit", |_, id| client.edit(&channel, id, &edit));
    time!("react", |_, id| client.react(&channel, id, &tada, &user));
    let create_viewer_query = |id| PageQuery { before: Some(id), viewer_id: Some(user.clone()), ..newest.clone() };
    time!("page with a viewer's reactions", |_, id| client.page(&channel, &create_viewer_query(id)));
    time!("list reactors", |_, id| client.reactors(&channel, id, &tada, &list));
    time!("pin", |_, id| client.pin(&channel, id));
    time!("list 100 pins", |_, _| client.pins(&channel, &list));
    time!("ack", |_, id| client.ack(&user, &channel, Some(id)));
    time!("mark unread", |_, id| client.mark_unread(&user, &channel, id));
    let users = (0..100).map(|user| user.to_string().parse()).collect::<Result<Vec<UserId>, _>>()?;
    let ack = |user: &UserId, id| AckItem { user_id: user.clone(), channel_id: channel.clone(), message_id: Some(id) };
    time!("100 acks", |_, id| client.acks(users.iter().map(|user| ack(user, id)).collect()));
    let inbox = ReadStateQuery { order: ReadStateOrder::Activity, with_last_message: true, ..Default::default() };
    time!("inbox of 100 channels", |_, _| client.read_states(&user, &inbox));
    let pages = (0..100).map(|channel| Ok(PageRequest::new(channel.to_string().parse()?, newest.clone())));
    let pages = pages.collect::<Result<Vec<_>>>()?;
    time!("100 pages", |_, _| client.pages(pages.clone()));
    time!("list 100 members", |_, _| client.members(&channel, &list));
    let guest = |index| format!("guest-{index}").parse::<UserId>();
    let create_add_members = |guest| AddMembers { user_ids: vec![guest], last_read_id: None };
    time!("join", |index, _| client.add_members(&channel, &create_add_members(guest(index)?)));
    time!("leave", |index, _| client.remove_member(&channel, &guest(index)?));
    let create_topic_update =
        |index| format!(r#"{{"topic":"{index}"}}"#).parse().map(|metadata| UpdateChannel { metadata: Some(metadata) });
    time!("update a channel", |index, _| client.update_channel(&channel, &create_topic_update(index)?));
    time!("list 100 channels", |_, _| client.channels(&list));
    time!("list 100 of a user's messages", |_, _| client.user_messages(&ada, &list));
    time!("delete", |_, id| client.delete(&channel, id));
    time!("send, 100 kB", |_, _| send("Is anybody there? ", 5_600));
    time!("newest page, 4 MiB", |_, _| client.page(&channel, &newest));
    time!("delete a channel", |index, _| client.delete_channel(&index.to_string().parse()?));
    Ok(())
}
