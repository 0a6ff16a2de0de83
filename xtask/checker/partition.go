package main

import (
	"maps"
	"math"
	"net/http"
	"slices"
	"time"

	"github.com/anishathalye/porcupine"
)

const never = time.Duration(math.MaxInt64)

// channelHistory is one channel's calls, with indexes derived from all of them.
type channelHistory struct {
	name        string
	calls       []*Call
	nonceByID   map[ID]string
	idByNonce   map[string]ID
	ids         []ID                     // Every message id in any call, sorted.
	sentAt      map[string]time.Duration // The start of the first send or import of each nonce.
	deletableAt map[string]time.Duration // The time from which each nonce's message may be absent.
	sends       []ID                     // The ids that were sent, not imported.
	users       map[string]bool          // The users who may have been a member.
	pinned      map[string]bool          // The nonces that may have been pinned.
}

// indexChannel builds a channelHistory. It omits rejected calls and in-doubt reads, which constrain nothing.
func indexChannel(name string, calls []*Call) *channelHistory {
	c := &channelHistory{name: name, nonceByID: map[ID]string{}, idByNonce: map[string]ID{}}
	c.sentAt, c.deletableAt = map[string]time.Duration{}, map[string]time.Duration{}
	c.users, c.pinned = map[string]bool{}, map[string]bool{}
	imported := map[string]bool{}
	var bulkDeletes []*Call
	for _, call := range calls {
		if call.Outcome == Rejected || call.Outcome == InDoubt && call.Kind.isRead() || isRejectedByErasure(call, calls) {
			continue
		}
		c.calls = append(c.calls, call)
		for _, message := range call.Messages {
			c.nonceByID[message.ID], c.idByNonce[message.Metadata.Nonce] = message.Metadata.Nonce, message.ID
			if message.Pinned || call.Kind == Pins {
				c.pinned[message.Metadata.Nonce] = true
			}
		}
		for _, member := range call.Members {
			c.users[member.UserID] = true
		}
		switch call.Kind {
		case Send:
			c.sentAt[call.Nonce] = min(call.StartedAt, getTimeOrNever(c.sentAt, call.Nonce))
		case Delete:
			c.markDeletable(call.Nonce, call.StartedAt)
		case Import:
			// An import inserts below existing messages, so any page may lack it.
			c.markDeletable(call.Nonce, 0)
			c.sentAt[call.Nonce] = min(call.StartedAt, getTimeOrNever(c.sentAt, call.Nonce))
			c.nonceByID[call.ID], imported[call.Nonce], c.users[call.User] = call.Nonce, true, true
		case DeleteChannel, EraseUser:
			bulkDeletes = append(bulkDeletes, call)
		case Join:
			c.users[call.User] = true
		case Pin:
			c.pinned[call.Nonce] = true
		}
	}
	for _, bulkDelete := range bulkDeletes {
		for _, send := range c.calls {
			mayPrecedeDelete := bulkDelete.Outcome == InDoubt || send.StartedAt <= bulkDelete.EndedAt
			if send.Kind == Send && mayPrecedeDelete && (bulkDelete.Kind == DeleteChannel || send.Author == bulkDelete.User) {
				c.markDeletable(send.Nonce, bulkDelete.StartedAt)
			}
		}
	}
	c.ids = slices.Sorted(maps.Keys(c.nonceByID))
	c.sends = slices.DeleteFunc(slices.Clone(c.ids), func(id ID) bool { return imported[c.nonceByID[id]] })
	return c
}

// isRejectedByErasure reports whether `call` is a send that got status 409 while one of `calls` may have been erasing
// its author. Such a send repeats a stored nonce, so its earlier attempts had no effect either.
func isRejectedByErasure(call *Call, calls []*Call) bool {
	return call.Kind == Send && call.Status == http.StatusConflict && slices.ContainsFunc(calls, func(erase *Call) bool {
		return erase.Kind == EraseUser && erase.User == call.Author && erase.Outcome != Rejected &&
			erase.StartedAt <= call.EndedAt && (erase.Outcome == InDoubt || call.StartedAt <= erase.EndedAt)
	})
}

func (c *channelHistory) markDeletable(nonce string, deleteStartedAt time.Duration) {
	c.deletableAt[nonce] = min(deleteStartedAt, getTimeOrNever(c.deletableAt, nonce))
}

func getTimeOrNever(times map[string]time.Duration, key string) time.Duration {
	if timestamp, ok := times[key]; ok {
		return timestamp
	}
	return never
}

// listCoveredIDs returns the known ids in the range that `page` covers. The page implies that any that it omits is
// absent.
func (c *channelHistory) listCoveredIDs(page *Call) []ID {
	low, high := ID(0), ID(math.MaxUint64)
	if page.After {
		low = page.ID + 1
	} else if page.ID != 0 {
		high = page.ID - 1
	}
	if messages := page.Messages; len(messages) > 0 && page.After && page.HasNewer {
		high = messages[0].ID
	} else if len(messages) > 0 && !page.After && page.HasOlder {
		low = messages[len(messages)-1].ID
	}
	from, _ := slices.BinarySearch(c.ids, low)
	to, isIncluded := slices.BinarySearch(c.ids, high)
	if isIncluded {
		to++
	}
	return c.ids[from:max(from, to)]
}

func (r *Response) findMessage(id ID) *Message {
	if index := slices.IndexFunc(r.Messages, func(m Message) bool { return m.ID == id }); index >= 0 {
		return &r.Messages[index]
	}
	return nil
}

func (r *Response) findMember(user string) *Member {
	if index := slices.IndexFunc(r.Members, func(m Member) bool { return m.UserID == user }); index >= 0 {
		return &r.Members[index]
	}
	return nil
}

// object is a part of the store's state that is checked independently. If a history is linearizable, so is each object.
type object struct {
	name       string
	model      porcupine.Model
	operations []porcupine.Operation
}

// partitionIntoObjects splits a channel into its send order, its metadata, each message, and each member. A page, a
// list or an export reads every object that it covers. Deleting a channel or erasing a user writes to each.
func (c *channelHistory) partitionIntoObjects() []*object {
	objects := map[string]*object{}
	add := func(name string, model porcupine.Model, input operationInput) {
		if objects[name] == nil {
			objects[name] = &object{name: name, model: model}
		}
		operation := porcupine.Operation{Input: input, Call: int64(input.StartedAt), Return: int64(input.EndedAt)}
		if input.Outcome == InDoubt {
			operation.Return = int64(never)
		}
		objects[name].operations = append(objects[name].operations, operation)
	}
	orders, metadata := newModel(orderModel.step), newModel(metadataModel.step)
	messages, members := newModel(messageModel.step), newModel(memberModel.step)
	addRank := func(call *Call, id ID) {
		if index, found := slices.BinarySearch(c.sends, id); found {
			add("the order of "+c.name, orders, operationInput{Call: call, rank: index + 1})
		}
	}
	addMessage := func(call *Call, nonce string) {
		add("message "+nonce, messages, operationInput{Call: call, observed: call.findMessage(c.idByNonce[nonce])})
	}
	for _, call := range c.calls {
		switch call.Kind {
		case UpdateChannel, GetChannel, Export, DeleteChannel:
			add("the metadata of "+c.name, metadata, operationInput{Call: call})
		}

		switch call.Kind {
		case Join, Leave, Ack, MarkUnread, Badge, Import, EraseUser:
			add("member "+call.User, members, operationInput{Call: call})
		case Members, Export, DeleteChannel:
			for user := range c.users {
				add("member "+user, members, operationInput{Call: call, listedMember: call.findMember(user)})
			}
		}

		switch call.Kind {
		case Page, Poll, Export:
			if len(call.Messages) > 0 {
				addRank(call, call.Messages[0].ID)
			}
			for _, id := range c.listCoveredIDs(call) {
				// Skip the absence of a message whose send had not started.
				nonce, observed := c.nonceByID[id], call.findMessage(id)
				if observed != nil || getTimeOrNever(c.sentAt, nonce) <= call.EndedAt {
					add("message "+nonce, messages, operationInput{Call: call, observed: observed})
				}
				if observed != nil && call.Kind == Export {
					add("message "+nonce, messages, operationInput{Call: call, observed: observed, isReactorRead: true})
				}
			}
		case Pins:
			for nonce := range c.pinned {
				addMessage(call, nonce)
			}
		case DeleteChannel, EraseUser:
			for nonce := range c.sentAt {
				addMessage(call, nonce)
			}
		case Send:
			addRank(call, c.idByNonce[call.Nonce])
			fallthrough
		case Get, Edit, Delete, React, Unreact, Reactors, Pin, Unpin, Import:
			addMessage(call, call.Nonce)
		}
	}
	return slices.Collect(maps.Values(objects))
}
