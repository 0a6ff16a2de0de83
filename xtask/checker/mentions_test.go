package main

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"
	"time"
)

func withMentions(m Message, everyone bool, users ...string) Message {
	m.Mentions = Mentions{users, everyone}
	return m
}

// newMentionWrite returns a send or an edit that sets the mentions of `m`.
func newMentionWrite(kind Kind, status int, m Message) Call {
	call := newMessageCall(kind, status, m)
	call.Author, call.NewMentions = m.Author, &m.Mentions
	return call
}

// assertViolation expects a violation that contains `expectedError`, or none if `expectedError` is empty.
func assertViolation(t *testing.T, name, expectedError string, history []*Call) {
	t.Helper()
	violations := errors.Join(checkHistory(history, time.Minute).violations...)
	if (violations == nil) != (expectedError == "") || violations != nil && !strings.Contains(violations.Error(), expectedError) {
		t.Errorf("%s: expected %q, got %v", name, expectedError, violations)
	}
}

func TestChecksMentionsInReads(t *testing.T) {
	const illegal = "message 1 is not linearizable"
	plain, plainEdited := newMessage(1), newEditedMessage(1, "new", 1)
	sent, erased := withMentions(plain, true, "ada", "bob"), withMentions(plain, true, "bob")
	kept, replaced := withMentions(plainEdited, true, "ada", "bob"), withMentions(plainEdited, false, "cy")
	erase, inDoubtEdit := newUserCall("ada", EraseUser, 202, 0), newMentionWrite(Edit, 503, replaced)
	for _, test := range []struct {
		name, expectedError string
		calls               []Call
	}{
		{"an edit without mentions", "", []Call{newMessageCall(Edit, 200, kept), newExport(kept)}},
		{"an edit that clears mentions", "", []Call{newMentionWrite(Edit, 200, plainEdited), newPageRead(plainEdited)}},
		{"an in-doubt edit that commits late", "", []Call{inDoubtEdit, newPageRead(sent), newPageRead(replaced)}},
		{"an in-doubt edit that never commits", "", []Call{inDoubtEdit, newPageRead(sent)}},
		{"an erased mention", "", []Call{erase, newPageRead(erased), newExport(erased)}},
		{"an in-doubt erasure", "", []Call{newUserCall("ada", EraseUser, 503, 0), newPageRead(sent), newPageRead(erased)}},
		{"a lost mention", illegal, []Call{newPageRead(erased)}},
		{"a lost mention of everyone", illegal, []Call{newMessageCall(Get, 200, withMentions(plain, false, "ada", "bob"))}},
		{"an export without mentions", illegal, []Call{newExport(plain)}},
		{"an edit that drops mentions", illegal, []Call{newMessageCall(Edit, 200, plainEdited)}},
		{"a partially applied edit", illegal, []Call{inDoubtEdit, newPageRead(kept)}},
		{"a mention after its erasure", illegal, []Call{erase, newPageRead(sent)}},
		{"an erasure of another user's mention", illegal, []Call{erase, newPageRead(withMentions(plain, true))}},
	} {
		// The last delete exempts the send from the final read.
		calls := append([]Call{newMentionWrite(Send, 201, sent)}, test.calls...)
		assertViolation(t, test.name, test.expectedError, buildHistory(append(calls, newMessageCall(Delete, 204, plain))...))
	}
}

func TestChecksMentionCountInFinalRead(t *testing.T) {
	own := withMentions(newMessage(6), true)
	own.Author = "ada"
	// Messages 2, 3 and 4 count: 1 is at the cursor, 5 mentions another user, and 6 is the user's own.
	messages := []Message{
		own, withMentions(newMessage(5), false, "bob"), withMentions(newMessage(4), true, "ada"),
		withMentions(newMessage(3), true), withMentions(newMessage(2), false, "ada"), withMentions(newMessage(1), true),
	}
	for mentionCount, expectedError := range map[int]string{2: "mention count is 2, with 3", 3: "", 4: "mention count is 4, with 3"} {
		calls := []Call{newUserCall("ada", Join, 204, 1)}
		for i := range messages {
			calls = append(calls, newMentionWrite(Send, 201, messages[len(messages)-1-i]))
		}
		badge := newBadgeRead(1, 4)
		badge.ReadStates[0].MentionCount = mentionCount
		calls = append(calls, newPoll(0, messages...), asFinalRead(newPageRead(messages...)), asFinalRead(badge))
		assertViolation(t, "the final badge", expectedError, buildHistory(calls...))
	}
}

func TestAllowsConflictOnlyDuringErasureOfAuthor(t *testing.T) {
	const forbidden = "the API does not allow"
	message := newMessage(1)
	message.Author = "ada"
	for _, test := range []struct {
		name, expectedError, erasedUser string
		status                          int
		endedAt                         time.Duration
	}{
		{"a running erasure", "", "ada", 202, 100},
		{"an in-doubt erasure", "", "ada", 503, 3},
		{"a finished erasure", forbidden, "ada", 202, 3},
		{"another user's erasure", forbidden, "bob", 202, 100},
	} {
		history := buildHistory(newMentionWrite(Send, 201, message), newUserCall(test.erasedUser, EraseUser, test.status, 0),
			newMentionWrite(Send, 409, message), newPageRead(message))
		history[1].EndedAt = test.endedAt
		assertViolation(t, test.name, test.expectedError, history)
	}
}

func TestEncodesEmptyMentionsAsArray(t *testing.T) {
	for expected, mentions := range map[string]*Mentions{
		`{"content":""}`: nil,
		`{"content":"","mention_everyone":false,"mentions":[]}`:     {},
		`{"content":"","mention_everyone":true,"mentions":["ada"]}`: {[]string{"ada"}, true},
	} {
		_, _, body := (&Call{Kind: Edit, NewMentions: mentions}).buildRequest()
		if actual, err := json.Marshal(body[0]); err != nil || string(actual) != expected {
			t.Errorf("expected %s, got %s (%v)", expected, actual, err)
		}
	}
}

func TestParseExportDecodesMentions(t *testing.T) {
	response, err := parseExport([]byte(`{"type": "message", "id": "1", "mentions": ["ada"], "mention_everyone": true}
{"type": "end", "records": 1}`))
	if err != nil || newMentionSet(response.Messages[0].Mentions) != (mentionSet{"ada", true}) {
		t.Error(response, err)
	}
}
