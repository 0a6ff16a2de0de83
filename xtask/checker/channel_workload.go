package main

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"
)

const (
	usersPerChannel = 3
	// Clients contend on this many of a channel's newest messages, and as many of its oldest.
	contendedMessageCount = 5
	// Each in-doubt write doubles the orderings that the checker may have to search. After this many, a message or a
	// user is only read.
	maxInDoubtWrites = 5
	maxThinkTime     = 160 * time.Millisecond
	// Each writer completes this many calls after the last fault. They exercise the state that the faults left, and
	// give each kind of call enough successes regardless of fault timing.
	postFaultCallCount = 80
)

// callMix lists each kind of call in proportion to its frequency.
var callMix = slices.Concat(
	slices.Repeat([]Kind{Send}, 5),
	slices.Repeat([]Kind{Page, Edit, React, Badge}, 3),
	slices.Repeat([]Kind{Get, Unreact, Ack}, 2),
	[]Kind{Delete, Join, Join, Leave, MarkUnread, Members, Pin, Unpin, Pins, UpdateChannel, GetChannel},
)

// channelWorkload generates calls to one channel, based on the responses that its clients have received.
type channelWorkload struct {
	name     string
	recorder *recorder

	mutex           sync.Mutex
	messages        []Message      // Sorted by id.
	inDoubtCounts   map[string]int // Keyed by nonce or user id; the key "" is the channel's metadata.
	lastNonceNumber int
}

func newChannelWorkload(recorder *recorder, name string) *channelWorkload {
	return &channelWorkload{name: name, recorder: recorder, inDoubtCounts: map[string]int{}}
}

func (w *channelWorkload) populate(messageCount int) error {
	err := runConcurrently(messageCount/10, func(int) error {
		for range 10 {
			if err := w.callWithRetry(w.newUniqueSendCall()); err != nil {
				return err
			}
		}
		return nil
	})
	for n := range usersPerChannel {
		w.observeResult(w.recorder.callOnce(Call{Kind: Join, Channel: w.name, User: w.formatUserID(n)}))
	}
	return err
}

func (w *channelWorkload) formatUserID(n int) string { return fmt.Sprintf("%s-user%d", w.name, n) }

// pollMessages pages forward with `after` until it has read every message sent before `writersDone` closed.
func (w *channelWorkload) pollMessages(writersDone <-chan struct{}) error {
	for cursor := ID(0); ; {
		isLast := isClosed(writersDone)
		page, err := w.recorder.callWithRetry(Call{Kind: Poll, Channel: w.name, After: true, ID: cursor, Limit: 20})
		if err != nil || isLast && !page.HasNewer {
			return err
		}
		w.observeResult(page)
		if len(page.Messages) > 0 {
			cursor = page.Messages[0].ID
		}
		if !page.HasNewer {
			time.Sleep(maxThinkTime / 2)
		}
	}
}

func (w *channelWorkload) runWriter(random *rand.Rand, shouldStop func() bool) (err error) {
	for err == nil && !shouldStop() {
		_, err = w.executeRandomCall(random)
	}
	return err
}

func (w *channelWorkload) runPostFaultCalls(random *rand.Rand) error {
	for remainingCount, deadline := postFaultCallCount, time.Now().Add(recoveryTimeout); remainingCount > 0; {
		isCompleted, err := w.executeRandomCall(random)
		switch {
		case err != nil:
			return err
		case isCompleted:
			remainingCount--
		case time.Now().After(deadline):
			return fmt.Errorf("calls in %s still fail %v after the last fault", w.name, recoveryTimeout)
		}
	}
	return nil
}

// executeRandomCall sleeps for a random think time, then makes one random call.
func (w *channelWorkload) executeRandomCall(random *rand.Rand) (isCompleted bool, err error) {
	time.Sleep(time.Duration(random.Int64N(int64(maxThinkTime))))
	call := w.chooseCall(random)
	// Half of the sends are not retried, to check that a late commit never appears below a poller's cursor.
	if call.Kind == Send && random.IntN(2) == 0 {
		return true, w.callWithRetry(call)
	}
	if w.observeResult(w.recorder.callOnce(call)) != Completed {
		time.Sleep(retryDelay)
		return false, nil
	}
	return true, nil
}

func (w *channelWorkload) callWithRetry(call Call) error {
	completed, err := w.recorder.callWithRetry(call)
	if err == nil {
		w.observeResult(completed)
	}
	return err
}

func (w *channelWorkload) observeResult(call *Call) Outcome {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	if call.Outcome == InDoubt && !call.Kind.isRead() {
		w.inDoubtCounts[cmp.Or(call.Nonce, call.User)]++
	}
	for _, message := range call.Messages {
		index, isKnown := slices.BinarySearchFunc(w.messages, message.ID, func(m Message, id ID) int { return cmp.Compare(m.ID, id) })
		if isKnown {
			w.messages[index] = message
		} else {
			w.messages = slices.Insert(w.messages, index, message)
		}
	}
	return call.Outcome
}

func (w *channelWorkload) countInDoubtWrites(object string) int {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	return w.inDoubtCounts[object]
}

func (w *channelWorkload) generateNonce() string {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	w.lastNonceNumber++
	return fmt.Sprintf("%s-%d", w.name, w.lastNonceNumber)
}

func (w *channelWorkload) newUniqueSendCall() Call { return w.newSendCall(w.generateNonce(), "author") }

func (w *channelWorkload) newSendCall(nonce, author string) Call {
	return Call{Kind: Send, Channel: w.name, Nonce: nonce, Author: author, Content: nonce}
}

func (w *channelWorkload) chooseCall(random *rand.Rand) Call {
	call := Call{Kind: callMix[random.IntN(len(callMix))], Channel: w.name}
	isOld := call.Kind != Send && call.Kind != Delete && random.IntN(3) == 0
	message, user, isReadOnly := w.chooseTarget(random, isOld)
	call.ID = message.ID
	switch call.Kind {
	case Send:
		if random.IntN(6) == 0 {
			call = w.newSendCall(message.Metadata.Nonce, message.Author)
			call.NewMentions = &message.Mentions
		} else {
			call = w.newUniqueSendCall()
			call.NewMentions = w.chooseMentions(random)
		}
		return call
	case Page:
		call.Limit = 1 + random.IntN(12)
		if isOld {
			call.After = random.IntN(2) == 0
		} else {
			call.ID = 0
		}
		return call
	case Join, Leave, Ack, MarkUnread, Badge:
		call.User = user
		return call
	case Members, Pins, GetChannel:
		// Exports are rare because each reads the whole channel.
		if random.IntN(24) == 0 {
			call.Kind = Export
		}
		return Call{Kind: call.Kind, Channel: w.name}
	case UpdateChannel:
		if w.countInDoubtWrites("") >= maxInDoubtWrites {
			return Call{Kind: GetChannel, Channel: w.name}
		}
		return Call{Kind: UpdateChannel, Channel: w.name, Content: w.generateNonce()}
	}
	call.Nonce = message.Metadata.Nonce
	switch {
	case isReadOnly:
		call.Kind = Get
	case call.Kind == Edit:
		call.Content, call.NewMentions = w.generateNonce(), w.chooseMentions(random)
		if random.IntN(2) == 0 {
			call.IfVersion = &message.Version
		}
	case call.Kind == React || call.Kind == Unreact:
		call.User = reactingUsers[random.IntN(len(reactingUsers))]
	}
	return call
}

// chooseMentions returns nil for half of the writes, and otherwise a random set of mentions, which may be empty.
func (w *channelWorkload) chooseMentions(random *rand.Rand) *Mentions {
	if random.IntN(2) == 0 {
		return nil
	}
	mentions := &Mentions{MentionsEveryone: random.IntN(4) == 0}
	for n := range usersPerChannel {
		if random.IntN(3) == 0 {
			mentions.MentionedUsers = append(mentions.MentionedUsers, w.formatUserID(n))
		}
	}
	return mentions
}

// chooseTarget returns a contended message and a writable user. `isReadOnly` is true if the message has reached
// maxInDoubtWrites.
func (w *channelWorkload) chooseTarget(random *rand.Rand, isOld bool) (message Message, user string, isReadOnly bool) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	index := len(w.messages) - 1 - random.IntN(contendedMessageCount)
	if isOld {
		index = random.IntN(contendedMessageCount)
		for index+contendedMessageCount < len(w.messages) && w.inDoubtCounts[w.messages[index].Metadata.Nonce] >= maxInDoubtWrites {
			index += contendedMessageCount
		}
	}
	for n := random.IntN(usersPerChannel); user == "" || w.inDoubtCounts[user] >= maxInDoubtWrites; n += usersPerChannel {
		user = w.formatUserID(n)
	}
	message = w.messages[index]
	return message, user, w.inDoubtCounts[message.Metadata.Nonce] >= maxInDoubtWrites
}
