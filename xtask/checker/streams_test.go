package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
)

func TestStreamMustReportEachWriteInOrderOrReset(t *testing.T) {
	formatCreatedEvent := func(id ID) string {
		return fmt.Sprintf("event: message.created\ndata: {\"id\": \"%d\", \"content\": \"%[1]d\"}\n\n", id)
	}
	const reset = "event: reset\ndata: {}\n\n"
	changes := []string{
		`message.updated {"id": "1", "content": "new", "version": 1}`,
		`message.updated {"id": "2", "pinned": true}`,
		`reaction.added {"message_id": "1", "user_id": "ada"}`,
		`message.deleted {"ids": ["1"]}`,
		`channel.updated {"metadata": {"nonce": "a"}}`,
	}
	for i, change := range changes {
		changes[i] = "event: " + strings.Replace(change, " ", "\ndata: ", 1) + "\n\n"
	}
	writes := []Call{
		newPageRead(), newSend(1), newSend(2), newMessageCall(Edit, 200, newEditedMessage(1, "new", 1)), newMessageCall(Pin, 204, newMessage(2)),
		newUserCall("ada", React, 204, 1), newMessageCall(Delete, 204, newMessage(1)), newMetadataCall(UpdateChannel, "a"), newSend(3), newMessageCall(Send, 503, newMessage(4)),
	}
	start, all := formatCreatedEvent(1)+formatCreatedEvent(2), strings.Join(changes, "")
	expectedErrors := map[string]string{
		start + all + formatCreatedEvent(3):                         "",
		formatCreatedEvent(1) + reset + formatCreatedEvent(3):       "",
		formatCreatedEvent(1) + all + formatCreatedEvent(3):         "skips message 2",
		formatCreatedEvent(2) + all + formatCreatedEvent(3):         `misses "send 1"`,
		start + formatCreatedEvent(2):                               "repeated or out of order",
		formatCreatedEvent(2) + formatCreatedEvent(1):               "repeated or out of order",
		start + all + formatCreatedEvent(3) + formatCreatedEvent(4): "was not stored",
		start + all + formatCreatedEvent(3) + formatCreatedEvent(5): "precedes any matching request",
	}
	for i := range changes {
		expectedErrors[start+strings.Join(slices.Delete(slices.Clone(changes), i, i+1), "")+formatCreatedEvent(3)] = "stream misses"
	}
	for stream, expectedError := range expectedErrors {
		recorder := newRecorder(nil, buildHistory(writes...))
		// This stream opened before the writes, and its events arrive after them.
		s := &subscriber{channelWorkload: newChannelWorkload(recorder, "general"), lastEventID: "0"}
		s.startSegment()
		s.segment.StartedAt = 0
		if err := s.readEvents(strings.NewReader(stream), nil); err != nil {
			t.Fatal(err)
		}
		s.startSegment()
		violations := errors.Join(indexChannel("general", recorder.history).findStreamViolations()...)
		if (violations == nil) != (expectedError == "") || !strings.Contains(fmt.Sprint(violations), expectedError) {
			t.Errorf("expected %q, got %v, for:\n%s", expectedError, violations, stream)
		}
	}
}
