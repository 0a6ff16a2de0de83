//! Which lines of an import an erasure excludes.

use throng_model::{ErasedCounts, PageQuery};

use super::*;
use crate::harness::read_page;

#[tokio::test(start_paused = true)]
async fn skips_only_lines_that_predate_erasure_after_restart() {
    let database = TestDatabase::new(0);
    let node = database.start_node("0").await;
    let old_time = database.clock.now();
    erase_user(&node.service).await;
    node.service.close().await;
    let service = &database.start_node("0").await.service;

    let (old_id, new_id) = (MessageId::at(old_time), MessageId::at(database.clock.now()));
    let create_records = |id: MessageId| {
        let mut mention = create_message_record("c", id.0 + 1, "bob");
        mention["mentions"] = json!([USER]);
        [
            create_message_record("c", id.0, USER),
            mention,
            json!({"type": "reactions", "channel_id": "c", "message_id": id.next(), "emoji": "x",
                "user_ids": [USER, "cy"], "count": 5}),
            json!({"type": "member", "channel_id": "c", "user_id": USER, "last_read_id": id}),
        ]
    };
    let without_id = json!({"type": "message", "channel_id": "c", "author_id": USER, "content": TEXT,
        "created_at": old_time, "external_id": "1"});
    let imported = import_records(service, [without_id].into_iter().chain(create_records(old_id))).await;
    assert_eq!(imported.erased, ErasedCounts { messages: 2, mentions: 1, reactions: 1, members: 1 });
    assert_eq!((imported.ids, imported.added), (vec![MessageId::ZERO, old_id, old_id.next()], 1));
    assert_eq!(read_page(service, "c", PageQuery::default()).await.unwrap().messages[0].reactions[0].count, 4);

    // An export that began before the erasure predates it, whatever the times in its ids.
    let header = json!({"type": "export", "started_at": old_time});
    let imported = import_records(service, [header, create_message_record("c", new_id.0, USER)]).await;
    assert_eq!((imported.erased.messages, imported.added), (1, 0));
    database.assert_no_user_data().await;

    let imported = import_records(service, create_records(new_id)).await;
    assert_eq!((imported.erased, imported.added), (ErasedCounts::default(), 2));
}

#[tokio::test(start_paused = true)]
async fn subtracts_reaction_from_count_in_later_line() {
    let database = TestDatabase::new(0);
    let service = &database.start_node("0").await.service;
    erase_user(service).await;
    let create_reactions = |user_id: &str, count: Option<u32>| {
        json!({"type": "reactions", "channel_id": "c", "message_id": "1", "emoji": "x", "user_ids": [user_id],
            "count": count})
    };
    let message = create_message_record("c", 1, "bob");
    import_records(service, [message, create_reactions(USER, None), create_reactions("cy", Some(2))]).await;
    assert_eq!(read_page(service, "c", PageQuery::default()).await.unwrap().messages[0].reactions[0].count, 1);
}
