package main

import "fmt"

type jsonObject map[string]any

// buildRequest returns the call's HTTP request. Each element of `body` is one JSON line.
func (c *Call) buildRequest() (method, path string, body []jsonObject) {
	channel, id := "/channels/"+c.Channel, fmt.Sprint(c.ID)
	message, user := channel+"/messages/"+id, "/users/"+c.User
	reaction := message + "/reactions/up"
	switch c.Kind {
	case Send:
		send := jsonObject{"author_id": c.Author, "content": c.Content, "nonce": c.Nonce, "metadata": Metadata{c.Nonce}}
		return "POST", channel + "/messages", []jsonObject{c.addMentions(send)}
	case Page, Poll:
		path = fmt.Sprintf("%s/messages?limit=%d", channel, c.Limit)
		if c.After {
			path += "&after=" + id
		} else if c.ID != 0 {
			path += "&before=" + id
		}
		return "GET", path, nil
	case Get:
		return "GET", message, nil
	case Edit:
		body = []jsonObject{c.addMentions(jsonObject{"content": c.Content})}
		if c.IfVersion != nil {
			body[0]["if_version"] = *c.IfVersion
		}
		return "PATCH", message, body
	case Delete:
		return "DELETE", message, nil
	case React:
		return "PUT", reaction + "/" + c.User, nil
	case Unreact:
		return "DELETE", reaction + "/" + c.User, nil
	case Reactors:
		return "GET", reaction, nil
	case Join:
		return "POST", channel + "/members", []jsonObject{{"user_ids": []string{c.User}, "last_read_id": id}}
	case Leave:
		return "DELETE", channel + "/members/" + c.User, nil
	case Ack, MarkUnread:
		return "POST", user + channel + "/" + string(c.Kind), []jsonObject{{"message_id": id}}
	case Badge:
		return "GET", user + "/read-states", nil
	case Members:
		return "GET", channel + "/members?limit=1000", nil
	case Pin:
		return "PUT", channel + "/pins/" + id, nil
	case Unpin:
		return "DELETE", channel + "/pins/" + id, nil
	case Pins:
		return "GET", channel + "/pins?limit=1000", nil
	case UpdateChannel:
		return "PATCH", channel, []jsonObject{{"metadata": Metadata{c.Content}}}
	case GetChannel:
		return "GET", channel, nil
	case DeleteChannel:
		return "DELETE", channel, nil
	case Import:
		users := []string{c.User}
		return "POST", "/import", []jsonObject{
			{"type": "message", "channel_id": c.Channel, "id": id, "author_id": c.Author, "content": c.Content,
				"metadata": Metadata{c.Nonce}},
			{"type": "reactions", "channel_id": c.Channel, "message_id": id, "emoji": "up", "user_ids": users},
			{"type": "member", "channel_id": c.Channel, "user_id": c.User, "last_read_id": id},
		}
	case Export:
		return "GET", "/export?channel_id=" + c.Channel, nil
	case EraseUser:
		return "DELETE", user, nil
	case GetErasure:
		return "GET", user + "/erasure", nil
	}
	panic("no HTTP request for call kind " + c.Kind)
}

// addMentions adds the call's NewMentions to `body`, and returns `body`.
func (c *Call) addMentions(body jsonObject) jsonObject {
	if c.NewMentions != nil {
		// A nil slice is encoded as null, with which an edit would keep the message's mentions.
		body["mentions"] = append([]string{}, c.NewMentions.MentionedUsers...)
		body["mention_everyone"] = c.NewMentions.MentionsEveryone
	}
	return body
}
