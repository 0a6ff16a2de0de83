package main

import (
	"fmt"
	"math/rand/v2"
	"time"
)

// Each bulk workload continues until it has completed its script this many times.
const minCompletedScripts = minSuccessesPerKind / bulkWorkloadCount

// runBulkWorkloads runs the bulk script on one small channel after another, concurrently with a writer and a poller.
// The script imports messages, erases a user and deletes the channel, which would leave little to check in a long-lived
// channel.
func runBulkWorkloads(recorder *recorder, channelNumber int, random *rand.Rand, stop <-chan struct{}) error {
	for completedCount, lastCompletedAt := 0, time.Now(); completedCount < minCompletedScripts || !isClosed(stop); channelNumber += bulkWorkloadCount {
		w := newChannelWorkload(recorder, fmt.Sprint("bulk", channelNumber))
		if err := w.populate(2 * contendedMessageCount); err != nil {
			return err
		}
		write := func(done <-chan struct{}) error { return w.runWriter(random, func() bool { return isClosed(done) }) }
		script := func() error {
			isComplete, err := w.executeScript(w.buildScript())
			if isComplete {
				completedCount, lastCompletedAt = completedCount+1, time.Now()
			} else if err == nil && isClosed(stop) && time.Since(lastCompletedAt) > recoveryTimeout {
				return fmt.Errorf("calls in %s still fail after the last fault", w.name)
			}
			return err
		}
		if err := runWithBackgroundTasks(func() error { return runWithBackgroundTasks(script, write) }, w.pollMessages); err != nil {
			return err
		}
	}
	return nil
}

func (w *channelWorkload) buildScript() []Call {
	erasedUser := w.name + "-erased"
	newImportCall := func(id ID, author string) Call {
		nonce := w.generateNonce()
		return Call{Kind: Import, ID: id << 22, Nonce: nonce, Author: author, Content: nonce, User: erasedUser}
	}
	edited, deleted, byErasedUser := newImportCall(1, "author"), newImportCall(2, "author"), newImportCall(3, erasedUser)
	// An import skips the lines of an erased user, so this one has another.
	afterErasure := newImportCall(4, "author")
	afterErasure.User = w.name + "-kept"
	// This message has no reaction of erasedUser, because the model erases a message's mention and reaction atomically.
	mention := w.newUniqueSendCall()
	mention.NewMentions = &Mentions{MentionedUsers: []string{erasedUser, w.formatUserID(0)}}
	return []Call{
		edited, deleted, byErasedUser, w.newSendCall(w.generateNonce(), erasedUser),
		{Kind: Edit, ID: edited.ID, Nonce: edited.Nonce, Content: w.generateNonce()},
		{Kind: Delete, ID: deleted.ID, Nonce: deleted.Nonce},
		// The first import must be a no-op, and the second must restore the deleted message.
		edited, deleted,
		mention,
		{Kind: EraseUser, User: erasedUser},
		{Kind: UpdateChannel, Content: w.generateNonce()},
		{Kind: DeleteChannel},
		w.newUniqueSendCall(), afterErasure,
	}
}

// executeScript retries each call until it completes, and exports the channel after each attempt. It stops early after
// maxInDoubtWrites attempts with an unknown outcome.
func (w *channelWorkload) executeScript(script []Call) (isComplete bool, err error) {
	for inDoubtCount := 0; len(script) > 0 && inDoubtCount < maxInDoubtWrites; {
		time.Sleep(maxThinkTime)
		script[0].Channel = w.name
		call := w.recorder.callOnce(script[0])
		switch w.observeResult(call) {
		case InDoubt:
			inDoubtCount++
		case Completed:
			if script = script[1:]; call.Kind == EraseUser {
				if err := w.waitForErasure(call); err != nil {
					return false, err
				}
			}
		}
		if err := w.callWithRetry(Call{Kind: Export, Channel: w.name}); err != nil {
			return false, err
		}
	}
	return len(script) == 0, nil
}

// waitForErasure polls the erasure job, and sets `erase.EndedAt` to the time when it is reported as done.
func (w *channelWorkload) waitForErasure(erase *Call) error {
	for {
		job, err := w.recorder.callWithRetry(Call{Kind: GetErasure, Channel: w.name, User: erase.User})
		if err != nil {
			return err
		}
		if erase.EndedAt = job.EndedAt; job.IsDone {
			return nil
		} else if erase.EndedAt-erase.StartedAt > recoveryTimeout {
			return fmt.Errorf("erasure did not finish within %v: %v", recoveryTimeout, job)
		}
		time.Sleep(maxThinkTime)
	}
}
