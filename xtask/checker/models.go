package main

import (
	"fmt"
	"math/bits"
	"net/http"
	"slices"
	"strings"

	"github.com/anishathalye/porcupine"
)

// reactingUsers are the users who add and remove reactions.
var reactingUsers = []string{"ada", "bob", "cy"}

// operationInput is a call projected onto one object.
type operationInput struct {
	*Call
	observed *Message // messageModel: the message in the response, or nil if it was absent.
	rank     int      // orderModel: the 1-based index of the sent message, or of the newest one returned.

	isReactorRead bool    // messageModel: the operation is an export's read of the reactors.
	listedMember  *Member // memberModel: the member in the response, or nil if absent.
}

// mayHaveStatus reports whether the call returned `status`, or is in doubt and so may have had any status.
func (op operationInput) mayHaveStatus(status int) bool {
	return op.Outcome == InDoubt || op.Status == status
}

// newModel builds a Porcupine model from the transition function `step`. An in-doubt call never returns, so it can be
// linearized after all others, which is equivalent to having no effect.
func newModel[State comparable](step func(State, operationInput) (bool, State)) porcupine.Model {
	return porcupine.Model{
		Init: func() any { return *new(State) },
		Step: func(state, input, _ any) (bool, any) {
			return step(state.(State), input.(operationInput))
		},
		DescribeOperation: func(input, _ any) string {
			op := input.(operationInput)
			return fmt.Sprintf("%s %s %s %d: %d %+v %v", op.Kind, op.User, op.Content, op.ID, op.Status, op.observed, op.ReadStates)
		},
		DescribeState: func(state any) string { return fmt.Sprintf("%+v", state) },
	}
}

// orderModel is the number of messages sent to a channel. Sends must take effect in id order.
type orderModel int

func (sentCount orderModel) step(op operationInput) (bool, orderModel) {
	if op.Kind == Send {
		// A repeated nonce does not increase the count.
		return op.rank <= int(sentCount)+1, max(sentCount, orderModel(op.rank))
	}
	return op.rank <= int(sentCount), sentCount
}

// messageModel is the state of the message with one nonce.
type messageModel struct {
	sent, exists    bool
	author, content string
	erasedUser      string // An import skips this user's message and reaction.
	mentions        mentionSet
	pinned          bool
	version         int
	reactors        uint // One bit for each of reactingUsers, and bit 0 for any other user.
}

func (m messageModel) step(op operationInput) (bool, messageModel) {
	switch op.Kind {
	case Send:
		if !m.sent {
			// The response may come from a retry and include later changes, so it is not compared.
			m = messageModel{sent: true, exists: true, author: op.Author, content: op.Content}
			m.mentions = m.mentions.applyWrite(op.Call)
			return true, m
		}
		return op.Outcome == InDoubt || op.Status != http.StatusCreated && m.matches(op.observed), m
	case Page, Poll, Get:
		return m.matches(op.observed), m
	case Pins:
		if op.observed == nil {
			return !m.pinned, m
		}
		return m.pinned && m.matches(op.observed), m
	case Export:
		// An export reads a message and its reactors separately, and the message record has no reaction count.
		if op.isReactorRead {
			return toUserBitmask(op.ExportedReactors[op.observed.ID]...) == m.reactors, m
		}
		withoutReactors := m
		withoutReactors.reactors = 0
		return withoutReactors.matches(op.observed), m
	case Import:
		added := 0
		if !m.exists && !m.isErased(op.Author) {
			added = 1
			m = messageModel{sent: true, exists: true, author: op.Author, content: op.Content, erasedUser: m.erasedUser}
		}
		if m.exists && !m.isErased(op.User) {
			m.reactors |= toUserBitmask(op.User)
		}
		return op.Outcome == InDoubt || op.Added == added, m
	case Delete, DeleteChannel:
		return true, messageModel{sent: m.sent, erasedUser: m.erasedUser}
	case Unpin:
		m.pinned = false
		return true, m
	case EraseUser:
		m.erasedUser = op.User
		if m.author == op.User {
			return true, messageModel{sent: m.sent, erasedUser: m.erasedUser}
		}
		m.mentions = m.mentions.removeUser(op.User)
		fallthrough
	case Unreact:
		m.reactors &^= toUserBitmask(op.User)
		return true, m
	}
	if !m.exists {
		return op.mayHaveStatus(http.StatusNotFound), m
	}
	switch op.Kind {
	case Edit:
		if op.IfVersion != nil && *op.IfVersion != m.version {
			return op.mayHaveStatus(http.StatusConflict), m
		}
		if mentions := m.mentions.applyWrite(op.Call); op.Content != m.content || mentions != m.mentions {
			m.content, m.mentions, m.version = op.Content, mentions, m.version+1
		}
		return op.Outcome == InDoubt || m.matches(op.observed), m
	case Pin:
		m.pinned = true
		return op.mayHaveStatus(http.StatusNoContent), m
	case React:
		m.reactors |= toUserBitmask(op.User)
		return op.mayHaveStatus(http.StatusNoContent), m
	default:
		return op.mayHaveStatus(http.StatusOK) && toUserBitmask(op.UserIDs...) == m.reactors, m
	}
}

func (m messageModel) isErased(user string) bool {
	return m.erasedUser != "" && user == m.erasedUser
}

func (m messageModel) matches(observed *Message) bool {
	if observed == nil || !m.exists {
		return observed == nil && !m.exists
	}
	return observed.Author == m.author && observed.Content == m.content && observed.Version == m.version &&
		observed.Pinned == m.pinned && observed.sumReactionCounts() == bits.OnesCount(m.reactors) &&
		newMentionSet(observed.Mentions) == m.mentions
}

// mentionSet is the comparable form of Mentions.
type mentionSet struct {
	users    string // Sorted, and separated by spaces.
	everyone bool
}

func newMentionSet(mentions Mentions) mentionSet {
	return mentionSet{strings.Join(slices.Sorted(slices.Values(mentions.MentionedUsers)), " "), mentions.MentionsEveryone}
}

// applyWrite returns the mentions after the send or edit `call`.
func (s mentionSet) applyWrite(call *Call) mentionSet {
	if call.NewMentions == nil {
		return s
	}
	return newMentionSet(*call.NewMentions)
}

func (s mentionSet) removeUser(user string) mentionSet {
	users := slices.DeleteFunc(strings.Fields(s.users), func(mentioned string) bool { return mentioned == user })
	return newMentionSet(Mentions{users, s.everyone})
}

func toUserBitmask(users ...string) (bitmask uint) {
	for _, user := range users {
		bitmask |= 1 << (slices.Index(reactingUsers, user) + 1)
	}
	return bitmask
}

// metadataModel is a channel's metadata.
type metadataModel string

func (m metadataModel) step(op operationInput) (bool, metadataModel) {
	switch op.Kind {
	case DeleteChannel:
		return true, ""
	case UpdateChannel:
		return op.Outcome == InDoubt || op.Metadata.Nonce == op.Content, metadataModel(op.Content)
	default:
		return metadataModel(op.Metadata.Nonce) == m, m
	}
}

// memberModel is one user's membership and read cursor in one channel.
type memberModel struct {
	joined bool
	cursor ID
	erased bool // An import skips the member.
}

func (m memberModel) step(op operationInput) (bool, memberModel) {
	switch {
	case op.Kind == Leave || op.Kind == EraseUser || op.Kind == DeleteChannel:
		return true, memberModel{erased: m.erased || op.Kind == EraseUser}
	case op.Kind == Import && m.erased:
		return true, m
	case (op.Kind == Join || op.Kind == Import) && !m.joined:
		return true, memberModel{true, op.ID, m.erased}
	case op.Kind == Join || op.Kind == Import:
		return true, m
	case op.Kind == Members || op.Kind == Export:
		return m.joined == (op.listedMember != nil) && (!m.joined || op.listedMember.LastReadID == m.cursor), m
	case op.Kind == Badge && m.joined:
		return len(op.ReadStates) == 1 && op.ReadStates[0].LastReadID == m.cursor, m
	case op.Kind == Badge:
		return len(op.ReadStates) == 0, m
	case !m.joined:
		return op.mayHaveStatus(http.StatusNotFound), m
	case op.Kind == Ack:
		return op.mayHaveStatus(http.StatusNoContent), memberModel{true, max(m.cursor, op.ID), m.erased}
	default:
		return op.mayHaveStatus(http.StatusNoContent), memberModel{true, op.ID - 1, m.erased}
	}
}
