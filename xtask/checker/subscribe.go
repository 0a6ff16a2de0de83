package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"
)

// subscriber records one channel's event stream.
type subscriber struct {
	*channelWorkload
	node, lastEventID string
	segment           *Call // The events received since the last reset.
}

// subscribe records the channel's events until `writersDone` closes. requestTimeout ends each response, and the stream
// is then resumed on the same node, or on a random node if that fails.
func (w *channelWorkload) subscribe(writersDone <-chan struct{}) error {
	s := &subscriber{channelWorkload: w, node: w.recorder.chooseNode()}
	defer s.startSegment()
	for !isClosed(writersDone) {
		request, err := http.NewRequest("GET", s.node+"/v1/events?channel_id="+w.name, nil)
		if err != nil {
			return err
		}
		request.Header.Set("Last-Event-ID", s.lastEventID)
		response, err := w.recorder.http.Do(request)
		if err == nil {
			switch response.StatusCode {
			case http.StatusOK:
				err = s.readEvents(response.Body, writersDone)
				_ = response.Body.Close()
				if err != nil {
					return err
				}
				continue
			case http.StatusServiceUnavailable:
				_ = response.Body.Close()
			default:
				return fmt.Errorf("event stream of channel %s returned status %s", w.name, response.Status)
			}
		}
		s.node = w.recorder.chooseNode()
		time.Sleep(retryDelay)
	}
	return nil
}

// startSegment appends the current segment to the history, and starts a new one.
func (s *subscriber) startSegment() {
	now := time.Since(s.recorder.epoch)
	if s.segment != nil && len(s.segment.Events) > 0 {
		s.segment.EndedAt = now
		s.recorder.appendCall(s.segment)
	}
	s.segment = &Call{Kind: Subscribe, Channel: s.name, Node: s.node, StartedAt: now, Outcome: Completed, Status: http.StatusOK}
}

// readEvents records complete events until `stream` ends. It fails only if an event cannot be decoded.
func (s *subscriber) readEvents(stream io.Reader, writersDone <-chan struct{}) error {
	if s.lastEventID == "" {
		s.startSegment()
	}
	frame := map[string]string{}
	for lines := bufio.NewScanner(stream); !isClosed(writersDone) && lines.Scan(); {
		if name, value, _ := strings.Cut(lines.Text(), ": "); name != "" {
			frame[name] = value
			continue
		}
		if id, ok := frame["id"]; ok {
			s.lastEventID = id
		}
		if name := frame["event"]; name == "reset" {
			s.startSegment()
		} else if name != "" {
			if err := s.recordEvent(name, frame["data"]); err != nil {
				return fmt.Errorf("cannot decode event %v: %w", frame, err)
			}
		}
		clear(frame)
	}
	return nil
}

func (s *subscriber) recordEvent(name, text string) error {
	var data struct {
		Message
		IDs       []json.Number
		MessageID json.Number `json:"message_id"`
		UserID    string      `json:"user_id"`
	}
	if err := json.Unmarshal([]byte(text), &data); err != nil {
		return err
	}
	appendEvent := func(created ID, kind Kind, subject ...any) {
		received := ReceivedEvent{formatChange(kind, subject...), time.Since(s.recorder.epoch), created}
		s.segment.Events = append(s.segment.Events, received)
	}
	switch name {
	case "message.created":
		appendEvent(data.ID, Send, data.Content)
	case "message.updated":
		if data.Version > 0 {
			appendEvent(0, Edit, data.ID, data.Content)
		}
		if data.Pinned {
			appendEvent(0, Pin, data.ID)
		}
	case "message.deleted":
		for _, id := range data.IDs {
			appendEvent(0, Delete, id)
		}
	case "reaction.added":
		appendEvent(0, React, data.MessageID, data.UserID)
	case "channel.updated":
		appendEvent(0, UpdateChannel, data.Metadata.Nonce)
	}
	return nil
}
