package main

import (
	"bufio"
	"encoding/json"
	"errors"
	"os"
	"slices"
	"time"
)

// Kind is the API operation of a call. Its value is stored in history files.
type Kind string

const (
	Send          Kind = "send"
	Page          Kind = "page"
	Poll          Kind = "poll" // A page read by the channel's poller, after the newest id that it has read.
	Get           Kind = "get"
	Edit          Kind = "edit"
	Delete        Kind = "delete"
	React         Kind = "react"
	Unreact       Kind = "unreact"
	Reactors      Kind = "reactors"
	Join          Kind = "join"
	Leave         Kind = "leave"
	Ack           Kind = "ack"
	MarkUnread    Kind = "mark-unread"
	Badge         Kind = "badge"
	Members       Kind = "members"
	Pin           Kind = "pin"
	Unpin         Kind = "unpin"
	Pins          Kind = "pins"
	UpdateChannel Kind = "retitle" // Replaces a channel's metadata.
	GetChannel    Kind = "describe"
	DeleteChannel Kind = "destroy"
	Import        Kind = "import" // Imports one message, with one user's reaction and membership.
	Export        Kind = "export"
	EraseUser     Kind = "erase" // Ends when the erasure job is reported as done.
	GetErasure    Kind = "erasure"
	Subscribe     Kind = "listen" // An event stream up to a reset, including reconnections.
)

var readKinds = []Kind{Page, Poll, Get, Reactors, Badge, Members, Pins, GetChannel, Export, GetErasure, Subscribe}

func (k Kind) isRead() bool { return slices.Contains(readKinds, k) }

// Outcome is what the client knows about a call's effect.
type Outcome string

const (
	Completed Outcome = "answered"
	Rejected  Outcome = "refused"  // The call had no effect.
	InDoubt   Outcome = "in-doubt" // The call may take effect at any time after its start, or never.
)

// ID is a message's id or a cursor.
type ID uint64

// Call is one line of a history file: a request and its result. All attempts of a retried request form one call.
type Call struct {
	Kind        Kind   `json:"kind"`
	Channel     string `json:"channel"`
	Node        string `json:"node"`
	IsFinalRead bool   `json:"audit,omitempty"` // The call started after the last write.

	Nonce     string `json:"nonce,omitempty"`     // The nonce of the target message.
	ID        ID     `json:"id,omitempty,string"` // The target message's id, or a page's `before` or `after`.
	After     bool   `json:"after,omitempty"`
	Limit     int    `json:"limit,omitempty"`
	User      string `json:"user,omitempty"`
	Author    string `json:"author,omitempty"`
	Content   string `json:"content,omitempty"`
	IfVersion *int   `json:"if_version,omitempty"`

	// The mentions of a send or an edit. An edit with nil keeps the message's.
	NewMentions *Mentions `json:"new_mentions,omitempty"`

	StartedAt time.Duration `json:"began"`
	EndedAt   time.Duration `json:"ended"`
	Outcome   Outcome       `json:"outcome"`
	Status    int           `json:"status,omitempty"`
	Problem   string        `json:"problem,omitempty"`
	Response
}

// Response holds the checked fields of every response, under their API names. A single message is a list of one.
type Response struct {
	Messages   []Message   `json:"messages,omitempty"`
	HasOlder   bool        `json:"has_older,omitempty"`
	HasNewer   bool        `json:"has_newer,omitempty"`
	UserIDs    []string    `json:"user_ids,omitempty"`
	ReadStates []ReadState `json:"read_states,omitempty"`
	Members    []Member    `json:"members,omitempty"`
	Metadata   Metadata    `json:"metadata,omitzero"` // The channel's metadata.
	Added      int         `json:"added,omitempty"`

	// These fields are derived by the client.
	IsDone           bool            `json:"is_done,omitempty"` // Whether the erasure job is done.
	ExportedReactors map[ID][]string `json:"reacted,omitempty"` // Keyed by message id.
	Events           []ReceivedEvent `json:"notices,omitempty"`
}

// Message stores its nonce in its metadata, so that a later read identifies a send whose response was lost.
type Message struct {
	ID        ID              `json:"id,string"`
	Author    string          `json:"author_id"`
	Content   string          `json:"content"`
	Version   int             `json:"version,omitempty"`
	Pinned    bool            `json:"pinned,omitempty"`
	Reactions []ReactionCount `json:"reactions,omitempty"`
	Metadata  Metadata        `json:"metadata"`
	Mentions
}

type Mentions struct {
	MentionedUsers   []string `json:"mentions,omitempty"`
	MentionsEveryone bool     `json:"mention_everyone,omitempty"`
}

func (m Mentions) includesUser(user string) bool {
	return m.MentionsEveryone || slices.Contains(m.MentionedUsers, user)
}

type Metadata struct {
	Nonce string `json:"nonce"`
}

type ReactionCount struct {
	Count int `json:"count"`
}

type ReadState struct {
	LastReadID   ID  `json:"last_read_id,string"`
	UnreadCount  int `json:"unread_count"`
	MentionCount int `json:"mention_count"`
}

type Member struct {
	UserID     string `json:"user_id"`
	LastReadID ID     `json:"last_read_id,string"`
}

// ReceivedEvent is the change that an event reported, and the event's arrival time.
type ReceivedEvent struct {
	Change  string        `json:"change"`
	At      time.Duration `json:"at"`
	Created ID            `json:"created,omitempty,string"` // The message id of a `message.created` event.
}

func (m Message) sumReactionCounts() (total int) {
	for _, reaction := range m.Reactions {
		total += reaction.Count
	}
	return total
}

func (c *Call) String() string {
	line, _ := json.Marshal(c)
	return string(line)
}

func saveHistory(path string, history []*Call) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	out := bufio.NewWriter(file)
	for _, call := range history {
		_, _ = out.WriteString(call.String() + "\n") // Flush returns any write error.
	}
	return errors.Join(out.Flush(), file.Close())
}

func loadHistory(path string) (history []*Call, err error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	for lines := json.NewDecoder(file); lines.More(); {
		call := new(Call)
		if err := lines.Decode(call); err != nil {
			return nil, err
		}
		history = append(history, call)
	}
	return history, nil
}

func groupByChannel(history []*Call) map[string][]*Call {
	channels := map[string][]*Call{}
	for _, call := range history {
		channels[call.Channel] = append(channels[call.Channel], call)
	}
	return channels
}
