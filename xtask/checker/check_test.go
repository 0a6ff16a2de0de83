package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// buildHistory returns a sequential history of `calls`. Status 503 marks a call as in doubt.
func buildHistory(calls ...Call) (history []*Call) {
	for i, call := range calls {
		call.Channel, call.StartedAt, call.EndedAt = "general", time.Duration(2*i), time.Duration(2*i+1)
		call.Outcome = Completed
		if call.Status == 503 {
			call.Outcome, call.Response = InDoubt, Response{}
		}
		history = append(history, &call)
	}
	return history
}

func newMessage(id ID) Message {
	return Message{ID: id, Content: fmt.Sprint(id), Metadata: Metadata{fmt.Sprint(id)}}
}

func newEditedMessage(id ID, content string, version int) Message {
	m := newMessage(id)
	m.Content, m.Version = content, version
	return m
}

func newReactedMessage(id ID, total int) Message {
	m := newMessage(id)
	m.Reactions = []ReactionCount{{total}}
	return m
}

func newMessageCall(kind Kind, status int, m Message) Call {
	call := Call{Kind: kind, Nonce: m.Metadata.Nonce, ID: m.ID, Content: m.Content, Status: status}
	if status == 200 || status == 201 {
		call.Messages = []Message{m}
	}
	return call
}

func newSend(id ID) Call { return newMessageCall(Send, 201, newMessage(id)) }

func newUserCall(user string, kind Kind, status int, id ID) Call {
	return Call{Kind: kind, User: user, Nonce: fmt.Sprint(id), ID: id, Status: status}
}

func newPageRead(messages ...Message) Call {
	return Call{Kind: Page, Limit: 10, Status: 200, Messages: messages}
}

func newPoll(after ID, messages ...Message) Call {
	call := newPageRead(messages...)
	call.Kind, call.After, call.ID = Poll, true, after
	return call
}

func newBadgeRead(cursor ID, unread int) Call {
	return Call{Kind: Badge, User: "ada", Status: 200, ReadStates: []ReadState{{LastReadID: cursor, UnreadCount: unread}}}
}

func newReactorsRead(id ID, users ...string) Call {
	return asFinalRead(Call{Kind: Reactors, Nonce: fmt.Sprint(id), Status: 200, UserIDs: users})
}

func asFinalRead(call Call) Call {
	call.IsFinalRead = true
	return call
}

func TestAcceptsValidHistories(t *testing.T) {
	one, two, changed := newMessage(1), newMessage(2), newEditedMessage(1, "new", 1)
	for name, calls := range map[string][]Call{
		"a nonce sent again":               {newSend(1), newMessageCall(Send, 200, one), newPoll(0, one), asFinalRead(newPageRead(one))},
		"a failed send that commits late":  {newMessageCall(Send, 503, one), newPageRead(), newPoll(0), asFinalRead(newPageRead(one))},
		"a failed send that never commits": {newMessageCall(Send, 503, one), newSend(2), newPoll(0, two), asFinalRead(newPageRead(two))},
		"a failed edit that commits late": {
			newSend(1), newMessageCall(Edit, 503, changed), newPoll(0, one), newMessageCall(Get, 200, changed), asFinalRead(newPageRead(changed)),
		},
		"an edit that is repeated": {
			newSend(1), newMessageCall(Edit, 503, changed), newPoll(0, changed), newMessageCall(Edit, 200, changed), asFinalRead(newPageRead(changed)),
		},
		"a failed edit that never commits": {newSend(1), newMessageCall(Edit, 503, changed), newPoll(0, one), asFinalRead(newPageRead(one))},
		"a failed delete that commits":     {newSend(1), newMessageCall(Delete, 503, one), newMessageCall(Send, 410, one), asFinalRead(newPageRead())},
		"a reaction made twice": {
			newSend(1), newPoll(0, one), newUserCall("ada", React, 503, 1), newUserCall("ada", React, 204, 1),
			asFinalRead(newPageRead(newReactedMessage(1, 1))), newReactorsRead(1, "ada"),
		},
		"an old ack, and a mark as unread": {
			newUserCall("ada", Ack, 404, 5), newUserCall("ada", Join, 204, 1), newUserCall("ada", Ack, 204, 5), newUserCall("ada", Ack, 204, 3), newBadgeRead(5, 0),
			newUserCall("ada", MarkUnread, 204, 3), asFinalRead(newBadgeRead(2, 0)),
		},
	} {
		if violations := checkHistory(buildHistory(calls...), time.Minute).violations; violations != nil {
			t.Errorf("%s: %v", name, violations)
		}
	}
}

func TestRejectsInvalidHistories(t *testing.T) {
	one, two, changed := newMessage(1), newMessage(2), newEditedMessage(1, "new", 1)
	duplicate, staleEdit := one, newMessageCall(Edit, 200, newEditedMessage(1, "newer", 2))
	duplicate.ID, staleEdit.IfVersion = 2, new(0)
	const illegalMessage, illegalMember = "message 1 is not linearizable", "member ada is not linearizable"
	for _, test := range []struct {
		name, expectedError string
		calls               []Call
	}{
		{"a stale read", illegalMessage, []Call{newSend(1), newMessageCall(Edit, 200, changed), newMessageCall(Get, 200, one)}},
		{"a stale page", "message 2 is not linearizable", []Call{newSend(1), newSend(2), newPageRead(one)}},
		{"a non-monotonic read", illegalMessage, []Call{newSend(1), newMessageCall(Edit, 503, changed), newPageRead(changed), newPageRead(one)}},
		{"a lost send", "acknowledged send was lost", []Call{newSend(1), newPoll(0, one), asFinalRead(newPageRead())}},
		{"a lost reaction", illegalMessage, []Call{newSend(1), newUserCall("ada", React, 204, 1), newPageRead(one)}},
		{"a lost ack", illegalMember, []Call{newUserCall("ada", Join, 204, 1), newUserCall("ada", Ack, 204, 5), newBadgeRead(1, 0)}},
		{"a deleted message that returns", illegalMessage, []Call{newSend(1), newMessageCall(Delete, 204, one), newPageRead(one)}},
		{"a message that nobody sent", illegalMessage, []Call{newPageRead(one)}},
		{"an edit that counts twice", illegalMessage, []Call{newSend(1), newMessageCall(Edit, 200, changed), newMessageCall(Edit, 200, newEditedMessage(1, "new", 2))}},
		{"an ignored if_version", illegalMessage, []Call{newSend(1), newMessageCall(Edit, 200, changed), staleEdit}},
		{"a reaction counted twice", illegalMessage,
			[]Call{newSend(1), newUserCall("ada", React, 503, 1), newUserCall("ada", React, 204, 1), newPageRead(newReactedMessage(1, 2))}},
		{"a total without its reactor", "reaction count 1 differs from reactor count 0",
			[]Call{newSend(1), newUserCall("ada", React, 503, 1), asFinalRead(newPageRead(newReactedMessage(1, 1))), newReactorsRead(1)}},
		{"a send stored twice", "is duplicated", []Call{newSend(1), newMessageCall(Send, 201, duplicate)}},
		{"decreasing ids", "the order of general is not linearizable", []Call{newSend(2), newSend(1)}},
		{"a send that commits behind a poller", "page skips message 1",
			[]Call{newMessageCall(Send, 503, one), newSend(2), newPoll(0, two), asFinalRead(newPageRead(two, one))}},
		{"a poller that misses a send", "saw an acknowledged send 0 times",
			[]Call{newSend(1), newSend(2), newPoll(1, two), asFinalRead(newPageRead(two, one))}},
		{"a wrong badge", "unread count is 2, with 1 unread messages",
			[]Call{newSend(2), newUserCall("ada", Join, 204, 1), asFinalRead(newPageRead(two)), asFinalRead(newBadgeRead(1, 2))}},
		{"an internal server error", "the API does not allow", []Call{newMessageCall(Delete, 500, one)}},
	} {
		violations := errors.Join(checkHistory(buildHistory(test.calls...), time.Minute).violations...)
		if violations == nil || !strings.Contains(violations.Error(), test.expectedError) {
			t.Errorf("%s: expected %q, got %v", test.name, test.expectedError, violations)
		}
	}
}

func buildValidHistory() []*Call {
	return buildHistory(newSend(1), newPoll(0, newMessage(1)), asFinalRead(newPageRead(newMessage(1))))
}

func TestFailsWhenCheckTimesOut(t *testing.T) {
	if violations := checkHistory(buildValidHistory(), 0).violations; len(violations) != 1 || !strings.Contains(violations[0].Error(), "timed out") {
		t.Error(violations)
	}
}

func TestFailsWhenTooFewCallsSucceed(t *testing.T) {
	if err := checkAndReport(buildValidHistory(), "", io.Discard); err == nil || !strings.Contains(err.Error(), "too few") {
		t.Error(err)
	}
}

func TestWritesVisualizationForNonLinearizableHistory(t *testing.T) {
	path := filepath.Join(t.TempDir(), "history")
	if err := saveHistory(path, buildHistory(newSend(1), newMessageCall(Delete, 204, newMessage(1)), newPageRead(newMessage(1)))); err != nil {
		t.Fatal(err)
	}
	if err := run([]string{"check", path}); err == nil || !strings.Contains(err.Error(), "not linearizable") {
		t.Error(err)
	}
	if _, err := os.Stat(path + ".html"); err != nil {
		t.Error(err)
	}
}
