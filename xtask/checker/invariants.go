package main

import (
	"fmt"
	"slices"
)

// The API caps unread and mention counts at this value.
const maxUnreadCount = 100

// allowedStatuses lists the HTTP statuses, other than 503, that a correct server can return for each kind of call.
var allowedStatuses = map[Kind][]int{
	Send: {200, 201, 410}, Page: {200}, Poll: {200}, Get: {200, 404}, Edit: {200, 404, 409}, Delete: {204},
	React: {204, 404}, Unreact: {204}, Reactors: {200, 404},
	Join: {204}, Leave: {204}, Ack: {204, 404}, MarkUnread: {204, 404}, Badge: {200}, Members: {200},
	Pin: {204, 404}, Unpin: {204}, Pins: {200}, UpdateChannel: {200}, GetChannel: {200}, DeleteChannel: {204},
	Import: {200}, Export: {200, 404}, EraseUser: {202}, GetErasure: {200}, Subscribe: {200},
}

// findInvariantViolations checks the invariants that span several objects.
func (c *channelHistory) findInvariantViolations() (violations []error) {
	addViolation := func(rule string, call *Call) { violations = append(violations, fmt.Errorf("%s: %v", rule, call)) }
	pollCounts, finalMessages := map[string]int{}, map[string]Message{}
	for _, call := range c.calls {
		if call.Outcome == Completed && !slices.Contains(allowedStatuses[call.Kind], call.Status) {
			addViolation("the API does not allow this status", call)
		}
		if call.Kind == Page || call.Kind == Poll || call.Kind == Export {
			if violation := c.validatePage(call); violation != "" {
				addViolation(violation, call)
			}
		}
		for _, message := range call.Messages {
			nonce := message.Metadata.Nonce
			if c.idByNonce[nonce] != message.ID || c.nonceByID[message.ID] != nonce {
				addViolation("a nonce or a message id is duplicated", call)
			}
			if call.Kind == Poll {
				pollCounts[nonce]++
			} else if call.IsFinalRead {
				finalMessages[nonce] = message
			}
		}
	}

	for _, call := range c.calls {
		switch {
		case call.Kind == Send && call.Outcome == Completed && getTimeOrNever(c.deletableAt, call.Nonce) == never:
			if _, ok := finalMessages[call.Nonce]; !ok {
				addViolation("an acknowledged send was lost", call)
			}
			if pollCounts[call.Nonce] != 1 {
				addViolation(fmt.Sprintf("the poller saw an acknowledged send %d times", pollCounts[call.Nonce]), call)
			}
		case call.Kind == Reactors && call.IsFinalRead:
			if total := finalMessages[call.Nonce].sumReactionCounts(); total != len(call.UserIDs) {
				addViolation(fmt.Sprintf("reaction count %d differs from reactor count %d", total, len(call.UserIDs)), call)
			}
		case call.Kind == Badge && call.IsFinalRead && len(call.ReadStates) > 0:
			state, unreadCount, mentionCount := call.ReadStates[0], 0, 0
			for _, message := range finalMessages {
				if message.ID > state.LastReadID && message.Author != call.User {
					unreadCount++
					if message.includesUser(call.User) {
						mentionCount++
					}
				}
			}
			if state.UnreadCount != min(unreadCount, maxUnreadCount) {
				addViolation(fmt.Sprintf("unread count is %d, with %d unread messages", state.UnreadCount, unreadCount), call)
			}
			if state.MentionCount != min(mentionCount, maxUnreadCount) {
				addViolation(fmt.Sprintf("mention count is %d, with %d unread mentions", state.MentionCount, mentionCount), call)
			}
		}
	}
	return violations
}

// validatePage describes a timing-independent violation in a page or an export, or returns "".
func (c *channelHistory) validatePage(page *Call) string {
	messages, hasMore := page.Messages, page.After && page.HasNewer || !page.After && page.HasOlder
	if page.Kind != Export && (len(messages) > page.Limit || hasMore && len(messages) < page.Limit) {
		return fmt.Sprintf("page has %d messages, with limit=%d and has_more=%t", len(messages), page.Limit, hasMore)
	}
	// The page is sorted newest first, so consume it from the end.
	for _, id := range c.listCoveredIDs(page) {
		if len(messages) == 0 {
			break
		} else if id == messages[len(messages)-1].ID {
			messages = messages[:len(messages)-1]
		} else if getTimeOrNever(c.deletableAt, c.nonceByID[id]) > page.EndedAt {
			return fmt.Sprintf("page skips message %d", id)
		}
	}
	if len(messages) > 0 {
		return "page is out of order, or contains a message beyond its cursor"
	}
	return ""
}
