package main

import (
	"errors"
	"strings"
	"testing"
	"time"
)

func newPinnedMessage(id ID) Message {
	m := newMessage(id)
	m.Pinned = true
	return m
}

func newRead(kind Kind, response Response) Call {
	return Call{Kind: kind, Status: 200, Response: response}
}

func newPinsRead(messages ...Message) Call { return newRead(Pins, Response{Messages: messages}) }

func newExport(messages ...Message) Call { return newRead(Export, Response{Messages: messages}) }

func newMembersRead(listed ...Member) Call { return newRead(Members, Response{Members: listed}) }

func newMetadataCall(kind Kind, text string) Call {
	call := newRead(kind, Response{Metadata: Metadata{text}})
	call.Content = text
	return call
}

// newImport returns an import of message `id`, with a reaction and a membership for the user "ada".
func newImport(id ID, added int) Call {
	call := newUserCall("ada", Import, 200, id)
	call.Content, call.Added = call.Nonce, added
	return call
}

func TestAcceptsPinsImportsErasuresAndDeletedChannels(t *testing.T) {
	one, two, deleteChannel := newMessage(1), newMessage(2), Call{Kind: DeleteChannel, Status: 204}
	for name, calls := range map[string][]Call{
		"a pin, and a failed unpin that commits late": {
			newSend(1), newPoll(0, one), newMessageCall(Pin, 204, one), newMessageCall(Unpin, 503, one), newPinsRead(newPinnedMessage(1)), newPinsRead(), asFinalRead(newPageRead(one)),
		},
		"an import below a poller, made twice": {
			newSend(2), newPoll(0, two), newImport(1, 1), newImport(1, 0), newMembersRead(Member{"ada", 1}), asFinalRead(newPageRead(two, newReactedMessage(1, 1))),
		},
		"an import of a deleted message": {newImport(1, 1), newMessageCall(Delete, 204, one), newImport(1, 1), newPageRead(newReactedMessage(1, 1))},
		"an import after an erasure":     {newImport(1, 1), newUserCall("ada", EraseUser, 202, 0), newImport(1, 0), newExport(one), newMembersRead()},
		"an erasure":                     {newImport(1, 1), newUserCall("ada", EraseUser, 202, 0), newExport(one), newMembersRead()},
		"a deleted channel that is reused": {
			newSend(1), newMetadataCall(UpdateChannel, "a"), newUserCall("ada", Join, 204, 1), deleteChannel, newMetadataCall(GetChannel, ""), newMembersRead(),
			newSend(2), newPoll(0, two), newExport(two), asFinalRead(newPageRead(two)),
		},
	} {
		if violations := checkHistory(buildHistory(calls...), time.Minute).violations; violations != nil {
			t.Errorf("%s: %v", name, violations)
		}
	}
}

func TestRejectsWrongPinsImportsErasuresAndDeletedChannels(t *testing.T) {
	one, two, changed := newMessage(1), newMessage(2), newEditedMessage(1, "new", 1)
	pin, join, updateChannel := newMessageCall(Pin, 204, one), newUserCall("ada", Join, 204, 1), newMetadataCall(UpdateChannel, "a")
	erase, deleteChannel := newUserCall("ada", EraseUser, 202, 0), Call{Kind: DeleteChannel, Status: 204}
	messageByAda, sendByAda := one, newSend(1)
	messageByAda.Author, sendByAda.Author = "ada", "ada"
	const message, member, metadata = "message 1 is not", "member ada is not", "the metadata of general is not"
	for _, test := range []struct {
		name, expectedError string
		calls               []Call
	}{
		{"a pin that a page lacks", message, []Call{newSend(1), pin, newPageRead(one)}},
		{"a pin that the list lacks", message, []Call{newSend(1), pin, newPinsRead()}},
		{"a lost unpin", message, []Call{newSend(1), pin, newMessageCall(Unpin, 204, one), newPinsRead(newPinnedMessage(1))}},
		{"a deleted message among the pins", message, []Call{newSend(1), pin, newMessageCall(Delete, 204, one), newPinsRead(newPinnedMessage(1))}},
		{"a member who is not listed", member, []Call{join, newMembersRead()}},
		{"a member with an old cursor", member, []Call{join, newUserCall("ada", Ack, 204, 5), newMembersRead(Member{"ada", 1})}},
		{"a member who never joined", member, []Call{newMembersRead(Member{"ada", 1})}},
		{"old metadata", metadata, []Call{updateChannel, newMetadataCall(UpdateChannel, "b"), newMetadataCall(GetChannel, "a")}},
		{"a message of a deleted channel", message, []Call{newSend(1), deleteChannel, newPageRead(one)}},
		{"a member of a deleted channel", member, []Call{join, deleteChannel, newBadgeRead(1, 0)}},
		{"the metadata of a deleted channel", metadata, []Call{updateChannel, deleteChannel, newMetadataCall(GetChannel, "a")}},
		{"a send lost after a deletion", "send was lost", []Call{deleteChannel, newSend(1), newPoll(0, one), asFinalRead(newPageRead())}},
		{"a lost import", message, []Call{newImport(1, 1), newPageRead()}},
		{"an import's lost reaction", message, []Call{newImport(1, 1), newPageRead(one)}},
		{"an import's lost member", member, []Call{newImport(1, 1), newMembersRead()}},
		{"an import that is added twice", message, []Call{newImport(1, 1), newImport(1, 1)}},
		{"an import that undoes an edit", message,
			[]Call{newSend(1), newMessageCall(Edit, 200, changed), newImport(1, 0), newPageRead(newReactedMessage(1, 1))}},
		{"an export without a message", message, []Call{newSend(1), newSend(2), newExport(two)}},
		{"an export without an edit", message, []Call{newSend(1), newMessageCall(Edit, 200, changed), newExport(one)}},
		{"an export without a reaction", message, []Call{newSend(1), newUserCall("ada", React, 204, 1), newExport(one)}},
		{"an export without a member", member, []Call{join, newExport()}},
		{"an export without the metadata", metadata, []Call{updateChannel, newExport()}},
		{"an export with a message twice", "out of order", []Call{newSend(1), newExport(one, one)}},
		{"an erased user's message", message, []Call{sendByAda, erase, newPageRead(messageByAda)}},
		{"an erased user's reaction", message, []Call{newImport(1, 1), erase, newPageRead(newReactedMessage(1, 1))}},
		{"an erased user's membership", member, []Call{join, erase, newMembersRead(Member{"ada", 1})}},
		{"an erasure of another's message", message, []Call{newSend(1), erase, newPageRead()}},
		{"a lost erasure job", "does not allow", []Call{erase, newUserCall("ada", GetErasure, 404, 0)}},
	} {
		violations := errors.Join(checkHistory(buildHistory(test.calls...), time.Minute).violations...)
		if violations == nil || !strings.Contains(violations.Error(), test.expectedError) {
			t.Errorf("%s: expected %q, got %v", test.name, test.expectedError, violations)
		}
	}
}

func TestParseExportValidatesEndRecord(t *testing.T) {
	const lines = `{"type": "export"}` + "\n" + `{"type": "message", "id": "1"}` + "\n"
	if response, err := parseExport([]byte(lines + `{"type": "end", "records": 1}`)); err != nil || response.findMessage(1) == nil {
		t.Error(response, err)
	}
	if _, err := parseExport([]byte(lines + `{"type": "end", "records": 2}`)); err == nil || errors.Is(err, errTruncatedExport) {
		t.Error(err)
	}
	if _, err := parseExport([]byte(lines)); !errors.Is(err, errTruncatedExport) {
		t.Error(err)
	}
}
