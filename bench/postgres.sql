-- A minimal chat schema, with integer ids: no nonces, reaction totals, mentions or index by author.
CREATE SEQUENCE ids CACHE 1000;

CREATE TABLE messages (
    channel_id bigint,
    id bigint,
    author_id bigint NOT NULL,
    content text NOT NULL,
    PRIMARY KEY (channel_id, id)
);

CREATE TABLE reactions (
    message_id bigint,
    user_id bigint,
    emoji text,
    PRIMARY KEY (message_id, emoji, user_id)
);

-- The free space allows HOT updates, which stay in their page and do not modify the index.
CREATE TABLE read_states (
    user_id bigint,
    channel_id bigint,
    last_read_id bigint NOT NULL,
    PRIMARY KEY (user_id, channel_id)
) WITH (fillfactor = 50);
