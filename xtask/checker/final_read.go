package main

import (
	"maps"
	"slices"
)

const finalReaderCount = 48

// readFinalState reads every message, its reactors if it has any, every user's read state, and each channel's pins,
// members and metadata.
func readFinalState(recorder *recorder) error {
	channels := slices.Collect(maps.Values(groupByChannel(recorder.history)))
	return runConcurrently(finalReaderCount, func(readerIndex int) (err error) {
		for i := readerIndex; i < len(channels) && err == nil; i += finalReaderCount {
			err = readChannelFinalState(recorder, channels[i])
		}
		return err
	})
}

func readChannelFinalState(recorder *recorder, calls []*Call) error {
	channel, hasReactions, remainingCalls := calls[0].Channel, map[string]bool{}, map[string]Call{}
	for _, kind := range []Kind{Pins, Members, GetChannel} {
		remainingCalls[string(kind)] = Call{Kind: kind}
	}
	for _, call := range calls {
		switch call.Kind {
		case React:
			hasReactions[call.Nonce] = true
		case Import:
			hasReactions[call.Nonce] = true
			fallthrough
		case Join:
			remainingCalls[call.User] = Call{Kind: Badge, User: call.User}
		}
	}
	for before, hasMore := ID(0), true; hasMore; {
		page, err := recorder.callWithRetry(Call{Kind: Page, Channel: channel, IsFinalRead: true, ID: before, Limit: 100})
		if err != nil {
			return err
		}
		for _, message := range page.Messages {
			if nonce := message.Metadata.Nonce; hasReactions[nonce] {
				remainingCalls[nonce] = Call{Kind: Reactors, Nonce: nonce, ID: message.ID}
			}
			before = message.ID
		}
		hasMore = page.HasOlder && len(page.Messages) > 0
	}
	for _, call := range remainingCalls {
		call.Channel, call.IsFinalRead = channel, true
		if _, err := recorder.callWithRetry(call); err != nil {
			return err
		}
	}
	return nil
}
