package main

import (
	"context"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
)

// runWriter counts up in the data of an existing ConfigMap until ctx ends, whatever the answers are.
func runWriter(ctx context.Context, client kubernetes.Interface, target string, interval time.Duration) error {
	name, err := cache.ParseObjectName(target)
	if err != nil {
		return err
	}
	count := 0
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		count++
		outcome := event{Event: "wrote", Object: target}
		err := client.CoreV1().RESTClient().Patch(types.MergePatchType).
			Namespace(name.Namespace).Resource("configmaps").Name(name.Name).
			Body(fmt.Appendf(nil, `{"data":{"count":"%d"}}`, count)).
			// client-go would otherwise hide a 429 by waiting and trying again.
			MaxRetries(0).
			Do(ctx).StatusCode(&outcome.Status).Error()
		if err != nil {
			outcome.Event, outcome.Message = "write-failed", err.Error()
		}
		if ctx.Err() == nil {
			emit(outcome)
		}
	}, interval)
	return nil
}
