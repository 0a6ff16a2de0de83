package main

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// formatChange returns a key that is equal for a write and for its event.
func formatChange(kind Kind, subject ...any) string {
	return string(kind) + " " + strings.TrimSpace(fmt.Sprintln(subject...))
}

// describeChange returns the call's formatChange key, or "" if its event is not checked.
func (c *Call) describeChange() string {
	switch c.Kind {
	case Send, UpdateChannel:
		return formatChange(c.Kind, c.Content)
	case Edit:
		return formatChange(c.Kind, c.ID, c.Content)
	case Pin, Delete:
		return formatChange(c.Kind, c.ID)
	case React:
		return formatChange(c.Kind, c.ID, c.User)
	}
	return ""
}

// findStreamViolations checks each segment of events between two resets.
func (c *channelHistory) findStreamViolations() (violations []error) {
	firstAttemptAt := map[string]time.Duration{}
	for _, call := range c.calls {
		firstAttemptAt[call.describeChange()] = min(call.StartedAt, getTimeOrNever(firstAttemptAt, call.describeChange()))
	}
	for _, call := range c.calls {
		if call.Kind != Subscribe {
			continue
		}
		if violation := c.validateStream(call, firstAttemptAt); violation != "" {
			violations = append(violations, fmt.Errorf("%s: the events of %s from %v to %v", violation, c.name, call.StartedAt, call.EndedAt))
		}
	}
	return violations
}

func (c *channelHistory) validateStream(segment *Call, firstAttemptAt map[string]time.Duration) string {
	receivedChanges, newestID, latestSendStartedAt := map[string]bool{}, ID(0), time.Duration(0)
	for _, received := range segment.Events {
		if receivedChanges[received.Change] = true; getTimeOrNever(firstAttemptAt, received.Change) > received.At {
			return fmt.Sprintf("event %q precedes any matching request", received.Change)
		}
		if received.Created == 0 {
			continue
		}
		index, isKnown := slices.BinarySearch(c.sends, received.Created)
		switch {
		case received.Created <= newestID:
			return fmt.Sprintf("event for message %d is repeated or out of order", received.Created)
		case !isKnown:
			return fmt.Sprintf("event reports message %d, which was not stored", received.Created)
		case newestID != 0 && index > 0 && c.sends[index-1] > newestID:
			return fmt.Sprintf("stream skips message %d without a reset", c.sends[index-1])
		}
		newestID, latestSendStartedAt = received.Created, max(latestSendStartedAt, firstAttemptAt[received.Change])
	}
	// A channel's events are ordered, so the segment must include each write that ended before a received send started.
	for _, call := range c.calls {
		if call.Outcome != Completed || call.Status >= 300 || call.EndedAt >= latestSendStartedAt {
			continue
		}
		// A write that was first attempted before the segment may have been a no-op during it.
		if change := call.describeChange(); change != "" && firstAttemptAt[change] > segment.StartedAt && !receivedChanges[change] {
			return fmt.Sprintf("stream misses %q without a reset", change)
		}
	}
	return ""
}
